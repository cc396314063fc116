"""The client's side of a batch. A skill that cannot be packed gets its own failure, and does not end the batch."""

import os
from collections import deque
from collections.abc import Iterator, Sequence

from skill_oracle.clients.requests import CEILING, EvaluateOptions, SkillSource, Uploads, identify, no_verdict
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import BatchRequest, BatchResponse, EvaluateRequest, Failure
from skill_oracle.v1.skill_pb2 import Skill, SkillRef


def reference(source: SkillSource) -> SkillRef:
    """Return a reference that carries the whole skill, unless the source is only a digest."""
    if isinstance(source, str) and source.startswith("sha256:"):
        return SkillRef(digest=source)
    return SkillRef(skill=source if isinstance(source, Skill) else bundle.pack(source, CEILING))


class Batch:
    """Builds the requests of one batch, and matches the oracle's responses to the candidates."""

    def __init__(
        self, candidates: Sequence[SkillSource], baseline: SkillSource | None, options: EvaluateOptions
    ) -> None:
        self._candidates, self._shared = candidates, EvaluateRequest()
        Uploads().evaluation("sha256:", None, self._shared, **options)
        if baseline is not None:
            self._shared.baseline.CopyFrom(reference(baseline))
        self._sent: list[int] = []
        self._answered = 0
        self._unsent: deque[BatchResponse] = deque()

    def requests(self) -> Iterator[BatchRequest]:
        for index, source in enumerate(self._candidates):
            request = BatchRequest(evaluation=self._shared)
            identify(request.evaluation)
            path = "" if isinstance(source, Skill) else os.fsencode(source).decode(errors="replace")
            label = request.evaluation.label = request.evaluation.label or path
            try:
                request.evaluation.candidate.CopyFrom(reference(source))
            except BadInput as error:
                message = str(error).encode(errors="replace").decode()
                self._unsent.append(
                    BatchResponse(index=index, label=label, failure=Failure(message=message, bad_input=True))
                )
            else:
                self._sent.append(index)
                yield request

    def renumber(self, response: BatchResponse) -> BatchResponse:
        """Change a response's index from its position among the requests sent to its position among the candidates."""
        response.index = self._sent[response.index]
        self._answered += 1
        return response

    def finish(self) -> Iterator[BatchResponse]:
        """Yield the failures of the candidates that could not be packed, then raise if any candidate has no answer."""
        yield from self._unsent
        if self._answered + len(self._unsent) != len(self._candidates):
            raise no_verdict()
