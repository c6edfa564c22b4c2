"""Stands in for asv's fork server, and keeps a warm worker across the rows of a Suite.

It runs in asv's environment and answers asv's own client. Other benchmarks get a process each.
"""

import contextlib
import itertools
import json
import math
import os
import socket
import struct
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from asv_runner._aux import set_cpu_affinity_from_params, update_sys_path
from asv_runner.discovery import _discover, disc_benchmarks
from asv_runner.run import _run
from asv_runner.server import recvall

from machmeter.core.errors import OUTCOMES
from machmeter.runner.worker import ISOLATED_VARIABLE, isolated

LENGTH = struct.Struct("<Q")  # it comes before each message


class Server:
    """Each of asv's actions is a method. `discover` and `rest` are for the gate."""

    def __init__(self, folder: str, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch

    def preimport(self) -> None:
        found = []
        with contextlib.suppress(Exception):  # it comes again when a row is run or listed
            found = list(disc_benchmarks(self._folder, ignore_import_errors=True))
        # These import torch, which the benchmarks may have had to configure first.
        from machmeter.runner.jobs import Runner
        from machmeter.runner.suite import has_no_hooks

        self._suites = {each.name: each.func.__self__ for each in found if has_no_hooks(each)}
        self._runner = Runner(
            lambda benchmark, name: self._suites[benchmark].by_name[name],
            isolated=bool(os.environ.get(ISOLATED_VARIABLE)),
        )

    def discover(self, result_file: str) -> None:
        _discover((self._folder, result_file))

    def rest(self) -> None:
        self._runner.close()

    def run(
        self,
        benchmark_id: str,
        params_str: str,
        profile_path: str,
        result_file: str,
        timeout: float,
        cwd: str,
    ) -> None:
        benchmark, _, index = benchmark_id.partition("-")
        if (suite := self._suites.get(benchmark)) is None or profile_path != "None":

            def as_asv_would() -> None:
                os.chdir(cwd)
                try:
                    _run((self._folder, benchmark_id, params_str, profile_path, result_file))
                except BaseException:
                    traceback.print_exc()
                    raise

            self.rest()
            isolated(as_asv_would, timeout)
            return
        os.chdir(self._scratch)  # `cwd` is gone after this row
        set_cpu_affinity_from_params(json.loads(params_str))
        case, name = list(itertools.product(*suite.params))[int(index)]
        try:
            suite.accept(self._runner.run(suite.job(case, name), benchmark, name))
            result = suite.track_seconds(case, name)
        except NotImplementedError as reason:
            print(f"asv: skipped: {reason}")
            result = math.nan
        Path(result_file).write_text(json.dumps(result), encoding="utf-8")


def serve(folder: str, address: str) -> None:
    update_sys_path(folder)
    server = Server(folder, Path(address).parent)
    with socket.socket(socket.AF_UNIX) as listener, tempfile.TemporaryFile("w+b", 0) as log:
        listener.bind(address)
        listener.listen()
        for output in (1, 2):
            os.dup2(log.fileno(), output)
        while True:
            with listener.accept()[0] as client:
                (length,) = LENGTH.unpack(recvall(client, LENGTH.size))
                command = json.loads(recvall(client, length))
                status = _status_of(getattr(server, action := command.pop("action")), command)
                log.seek(0)
                out = log.read().decode(errors="replace")
                log.truncate(log.seek(0))
                reply = json.dumps(
                    out if action == "preimport" else {"out": out, "errcode": status}
                )
                client.sendall(LENGTH.pack(len(reply)) + reply.encode())


def _status_of(action: Any, arguments: dict[str, Any]) -> int:
    try:
        action(**arguments)
    except OUTCOMES as error:
        print(f"{type(error).__name__}: {error}")
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
    return 0


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):  # asv's way to end it
        serve(*sys.argv[1:])
    os._exit(0)  # a normal exit would wait for the worker, which its guard now ends
