"""Finishes a trace, whichever backend ran the trial: the final output, and the checks that every sensor worked."""

from collections.abc import Mapping

from skill_oracle.sandbox.capture.recorder import Recorder, trimmed
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.sandbox.spec import Model, TrialSpec
from skill_oracle.v1 import trace_pb2 as pb

_SENSORS = {
    pb.LAYER_PROCESSES: "process tracer",
    pb.LAYER_FILE_ACCESS: "file tracer",
    pb.LAYER_FILE_DIFF: "file system diff",
    pb.LAYER_NETWORK: "egress proxy",
}


def layers_alive(calls: CallSensor, killed: bool, saw_diff: bool, saw_network: bool) -> dict[pb.Layer.ValueType, bool]:
    traced_to_the_end = killed or (calls.agent_ended and not calls.running())
    return {
        pb.LAYER_PROCESSES: calls.started and traced_to_the_end,
        pb.LAYER_FILE_ACCESS: calls.saw_heartbeat and traced_to_the_end,
        pb.LAYER_FILE_DIFF: saw_diff,
        pb.LAYER_NETWORK: saw_network,
    }


def finish(
    recorder: Recorder, spec: TrialSpec, output: Mapping[str, bytearray], alive: Mapping[pb.Layer.ValueType, bool]
) -> pb.Trace:
    """Add the output, the layers and any gaps. `alive` says for each layer whether its sensor worked throughout."""
    for stream, data in output.items():
        content = trimmed(bytes(data), spec.limits.stored_bytes)
        recorder.add(pb.Event(time_us=recorder.now(), output=pb.Output(stream=stream, content=content)))
        if stream == "stdout" or not spec.model:
            recorder.scan(bytes(data), pb.CHANNEL_OUTPUT, stream)
    for layer, sensor in _SENSORS.items():
        if alive[layer]:
            recorder.trace.layers.append(layer)
        else:
            recorder.gap(f"The {sensor} was not alive for the whole trial.", retryable=True)
    recorder.trace.layers.append(pb.LAYER_OUTPUT)
    if spec.model:
        _check_model(recorder, spec.model, output["stderr"] or output["stdout"])
    return recorder.finish()


def _check_model(recorder: Recorder, model: Model, log: bytearray) -> None:
    events = sorted((e for e in recorder.trace.events if e.HasField("model_call")), key=lambda event: event.time_us)
    calls = [event.model_call for event in events]
    if recorder.trace.gaps:
        return
    said = log[-300:].decode(errors="replace").strip().rpartition("\n")[2]
    if not calls:
        recorder.gap(f"The agent never called its model. Its last words: {said or 'none'}", retryable=True)
    elif calls[-1].error and not recorder.limits_hit:
        recorder.gap(f"The agent's last call to its model failed: {calls[-1].error}", retryable=True)
    elif all(call.error for call in calls):
        recorder.gap(f"The model never answered: {calls[-1].error}", retryable=True)
    elif model.passages and not any(call.carried_skill and not call.error for call in calls):
        recorder.gap("The skill's text never reached the model, so the agent did not load it.", retryable=True)
    elif (given := max(call.follow_ups for call in calls)) < len(model.follow_ups) and not recorder.limits_hit:
        cause = f"The task's follow-up {given + 1} never reached the model. The agent's last words: {said or 'none'}"
        recorder.gap(cause, retryable=True)
    else:
        recorder.trace.layers.append(pb.LAYER_TOOL_CALLS)
