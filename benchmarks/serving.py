"""The victim over HTTP, beside MLServer and bare ONNX Runtime."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import PAPER, PEER_BIN, PEERS, command, cpu_s, duration
from spoofcell.models.runtime import Runner
from spoofcell.types import Array
from spoofcell.wire import tensors
from spoofcell.wire.attacker import CampaignRequest
from spoofcell.wire.attacker_client import AttackerClient
from spoofcell_referee.services import Child
from spoofcell_victim.weights import model_path, named_model

INFER = "/v2/models/allocator/infer"
BATCH = 10_000


def measure(
    pid: int, port: int, path: str, messages: Sequence[tensors.Message]
) -> tuple[float, Array]:
    """The server's CPU time per request, and each request's latency, on one connection."""
    server, latencies = psutil.Process(pid), []
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        warm_up = len(messages) // 10
        for index, (body, headers) in enumerate(messages):
            if index == warm_up:
                before = sum(server.cpu_times()[:2])
            started = time.perf_counter()
            connection.request("POST", path, body, headers)
            response = connection.getresponse()
            content = response.read()
            latencies.append(time.perf_counter() - started)
            if response.status != 200:
                raise RuntimeError(content)
    return (sum(server.cpu_times()[:2]) - before) / (len(messages) - warm_up), np.array(
        latencies[warm_up:]
    )


def inference(positions: Array, *, binary: bool = False) -> tensors.Message:
    fields = {"parameters": {"binary_data_output": True}} if binary else {}
    return tensors.encode(fields, "inputs", {"positions_m": positions}, ["positions_m"] * binary)


def single(positions: Array) -> tensors.Message:
    body = json.dumps({"positions_m": positions.astype(float).round(3).tolist()}).encode()
    return tensors.Message(body, {"content-type": "application/json"})


@contextlib.contextmanager
def mlserver(folder: Path) -> Iterator[tuple[int, int]]:
    """Its process id and port, with every feature off that we have no counterpart of."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": 0, "metrics_endpoint": None}
    settings |= {"parallel_workers": 0, "debug": False, "gzip_enabled": False}
    model = {"name": "allocator", "implementation": "onnx_runtime.Allocator"}
    model["parameters"] = {"uri": str(model_path("m1-mmmse"))}
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps(model))
    line, environment = (
        [PEER_BIN / "mlserver", "start", "."],
        os.environ | {"PYTHONPATH": str(PEERS)},
    )
    with subprocess.Popen(
        line, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            for _ in range(300):
                with contextlib.suppress(OSError, RuntimeError):
                    measure(server.pid, port, INFER, [inference(np.ones((1, *PAPER.shape), "f4"))])
                    break
                time.sleep(0.1)
            yield server.pid, port
        finally:
            server.kill()


def rows() -> Iterator[list[str]]:
    yield ["Work", "spoofcell", "Beside", "Ratio"]
    run, drops = Runner(named_model("m1-mmmse")), PAPER.draw(20_000, np.random.default_rng(0))
    broken = PAPER.infeasible(run(drops)).sum(axis=1)
    batch = np.concatenate(
        [drops[broken == 0][: BATCH * 9 // 10], drops[broken == 1][: BATCH // 10]]
    )
    bare = cpu_s(lambda: run(batch), 20)[0] / BATCH
    with (
        tempfile.TemporaryDirectory() as name,
        Child("victim", Path(name), operator_port=0) as child,
    ):
        ours, folder = (child.process.pid, int(child.urls()["air"].rpartition(":")[2])), Path(name)
        with mlserver(folder) as theirs:
            cpu, latencies = measure(*ours, "/v1/reports", [single(drop) for drop in drops])
            peer_cpu, peer_latencies = measure(
                *theirs, INFER, [inference(drop[None]) for drop in drops]
            )
            yield [
                f"One report, CPU; {(broken > 0).mean():.0%} are logged",
                duration(cpu),
                f"MLServer {duration(peer_cpu)}",
                f"{peer_cpu / cpu:.1f}×",
            ]
            cpu = measure(*ours, "/v1/reports", [single(drop) for drop in drops[broken == 0]])[0]
            yield [
                "One report, CPU; none is logged",
                duration(cpu),
                f"MLServer {duration(peer_cpu)}",
                f"{peer_cpu / cpu:.1f}×",
            ]
            p99 = [duration(np.percentile(values, 99)) for values in (latencies, peer_latencies)]
            yield ["One report, 99th percentile latency", p99[0], f"MLServer {p99[1]}", ""]
            peer_cpu = measure(*theirs, INFER, [inference(batch)] * 60)[0] / BATCH
            for form in ("JSON", "binary"):
                cpu, latencies = measure(
                    *ours, INFER, [inference(batch, binary=form == "binary")] * 100
                )
                work = f"Batch of {BATCH:,}, {form}, CPU per report"
                yield [
                    work,
                    duration(cpu / BATCH),
                    f"MLServer, JSON {duration(peer_cpu)}",
                    f"{peer_cpu * BATCH / cpu:.1f}×",
                ]
            yield [
                "The same, binary",
                duration(cpu / BATCH),
                f"bare ONNX Runtime {duration(bare)}",
                f"{cpu / BATCH / bare:.2f}× its cost",
            ]
            with (
                Child(
                    "attacker",
                    folder,
                    victim_url=f"http://127.0.0.1:{theirs[1]}",
                    victim_model="allocator",
                    jobs=1,
                ) as attacker,
                AttackerClient(attacker.urls()["control"]) as client,
            ):
                result = client.run(
                    CampaignRequest(attack="square", epsilon_std=0.3, reports=500)
                ).result
            yield [
                "`square` against MLServer as the victim",
                f"{result['rate']:.1%} of 500",
                f"counted from the {result['counted_from']}",
                "",
            ]
        yield from campaigns(folder, float(np.mean(latencies)) / BATCH)


def campaigns(folder: Path, batch_s: float) -> Iterator[list[str]]:
    found = {}
    for reports in (1000, 1_000_000, 3_000_000):
        scenario = folder / f"{reports}.toml"
        scenario.write_text(
            f"reports = {reports}\ncells = [0]\nepsilons_std = [0.3]\n"
            'harm_drops = 0\n[[attacks]]\nname = "random"'
        )
        found[reports] = command("run", scenario, "--out", folder / str(reports))
    fixed_s, _ = found.pop(1000)
    for reports, (seconds, megabytes) in found.items():
        each = (seconds - fixed_s) / reports
        ours = f"{duration(seconds)} in all, {duration(each)} per report, {megabytes:.0f} MB"
        yield [
            f"`run`, one row of {reports:,} reports",
            ours,
            f"binary batches {duration(batch_s)}",
            f"{batch_s / each:.2f} of their rate",
        ]
