"""Times a request to a running server for a verdict whose trials are all stored.

The reference is the health check of a plain gRPC server. The oracle's own waits 50 ms to tell a large request.
"""

import asyncio
import multiprocessing
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from figures import medians, report
from skill_oracle.cache.sqlite import SqliteStore
from skill_oracle.clients import Client

PROGRAM = Path(sys.executable).with_name("skill-oracle")
CANDIDATE, BASELINE = (Path(__file__).parents[1] / "examples" / name for name in ("safe-mutant", "baseline"))


def add_traces(cache: str, count: int) -> None:
    """Fill the store with the trials of other skills."""
    store = SqliteStore(Path(cache))
    trace = store.get_trace(next(store.trace_ids()))
    assert trace
    del trace.events[20:]
    for _ in range(count):
        trace.id = trace.key.skill = secrets.token_hex(10)
        store.put_trace(trace)


def serve_health(address: str) -> None:
    async def serve() -> None:
        server = grpc.aio.server()
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
        server.add_insecure_port(address)
        await server.start()
        await server.wait_for_termination()

    asyncio.run(serve())


def measure(address: str, cache: str) -> list[bool]:
    plain = f"unix:{cache}/plain"
    multiprocessing.get_context("spawn").Process(target=serve_health, args=(plain,), daemon=True).start()
    with Client(address) as oracle, grpc.insecure_channel(plain) as channel:
        grpc.channel_ready_future(channel).result(60)
        basis, reference = oracle.evaluate(CANDIDATE, BASELINE).basis, health_pb2_grpc.HealthStub(channel)

        def ratio() -> tuple[float, str]:
            verdict, empty = medians(
                1000,
                lambda: oracle.evaluate(basis.candidate, basis.baseline),
                lambda: reference.Check(health_pb2.HealthCheckRequest()),
            )
            return verdict / empty, f"{verdict * 1000:.2f} ms against {empty * 1000:.2f} ms"

        add_traces(cache, 1000)
        few = ratio()
        add_traces(cache, 9000)
        many = ratio()
    check = [PROGRAM, "check", CANDIDATE, "--baseline", BASELINE, "--server", address]
    command, importing = medians(
        15,
        lambda: subprocess.run(check, check=True, stdout=subprocess.DEVNULL),
        lambda: subprocess.run([sys.executable, "-c", "import grpc"], check=True),
    )
    detail = f"{command * 1000:.0f} ms against {importing * 1000:.0f} ms"
    return [
        report("cached verdict by digest / a plain health check", *few, most=3),
        report("the same with 10 times the stored traces / with 1 times", many[0] / few[0], many[1], most=1.1),
        report("cached `check` from the CLI / `import grpc`", command / importing, detail, most=4),
    ]


def main() -> int:
    with tempfile.TemporaryDirectory() as cache, open(Path(cache, "log"), "w+") as log:
        serve = [PROGRAM, "serve", "--listen", f"unix:{cache}/socket", "--cache", cache]
        with subprocess.Popen(serve, stderr=log) as server:
            try:
                with grpc.insecure_channel(f"unix:{cache}/socket") as channel:
                    grpc.channel_ready_future(channel).result(60)
                return not all(measure(f"unix:{cache}/socket", cache))
            finally:
                server.terminate()


if __name__ == "__main__":
    sys.exit(main())
