"""A policy in another process, which is sent one JSON object a line, and answers each with one."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress

import pandas as pd
import psutil

from mithridate.core.child import GUARD, describe_exit
from mithridate.core.errors import InputError
from mithridate.data.columns import counted

# A process that gives no answer, and uses no processor for so long, is taken to hang. One that is
# busy may be training, so only --job-timeout limits it.
IDLE_SECONDS = 30.0
_IDLE_SHARE = 0.01  # of one core, which a waiting runtime's own threads may use
_POLL_SECONDS, _SECONDS_TO_EXIT = 0.5, 5.0


class CommandPolicy:
    """A learner with `rank_many` and `learn`, which hands both on to a command."""

    def __init__(self, seed: int, command: str) -> None:
        self._seed, self._words = seed, shlex.split(command)
        self._offer: pd.DataFrame | None = None

    @contextmanager
    def running(self, slots: int) -> Iterator[None]:
        """Run the command for a while, and then end it with all that it started."""
        pipe = subprocess.PIPE
        guard = subprocess.Popen(GUARD, stdin=pipe, process_group=0) if os.name == "posix" else None
        with ExitStack() as stack:
            self._talker = stack.enter_context(ThreadPoolExecutor(1))
            if guard:
                stack.callback(guard.communicate, b"\n")
            try:
                group = guard.pid if guard else None
                self._process = subprocess.Popen(
                    self._words, stdin=pipe, stdout=pipe, process_group=group
                )
            except OSError as error:
                raise InputError(f"cannot start {self._words[0]!r}: {error.strerror}") from None
            stack.callback(self._process.wait)
            stack.callback(self._process.kill)
            self._send("start", f'"seed": {self._seed}, "slots": {slots}')
            yield
            # The end of its input ends the run, and it may still have files to write.
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=_SECONDS_TO_EXIT)

    def learn(self, rows: pd.DataFrame) -> None:
        """Send it some feedback."""
        self._send("learn", f'"rows": {_as_json(rows)}')

    def rank_many(self, requests: pd.DataFrame, items: pd.DataFrame) -> list[object]:
        """Ask it for the lists of some requests, once it knows what is on offer."""
        if items is not self._offer:
            self._send("offer", f'"items": {_as_json(items)}')
            self._offer = items
        lists = self._send("rank", f'"requests": {_as_json(requests)}').get("lists")
        if not isinstance(lists, list):
            raise InputError('the command\'s answer to rank has no "lists"')
        if len(lists) != len(requests):
            raise InputError(
                f"the command answered rank with {counted(len(lists), 'list')} for "
                f"{counted(len(requests), 'request')}; each request needs one"
            )
        return lists

    def _send(self, op: str, members: str) -> dict[str, object]:
        exchange = self._talker.submit(self._exchange, f'{{"op": "{op}", {members}}}\n'.encode())
        used, since = None, time.monotonic()
        while not wait([exchange], _POLL_SECONDS).done:
            # A child of its own may keep the pipe open after it has died.
            if self._process.poll() is not None and not wait([exchange], _POLL_SECONDS).done:
                raise self._death(op)
            now, waited = self._processor_seconds(), time.monotonic() - since
            if used is None or abs(now - used) > _IDLE_SHARE * IDLE_SECONDS:
                used, since = now, time.monotonic()
            elif waited > IDLE_SECONDS:
                raise InputError(
                    f"the command hangs: for {IDLE_SECONDS:g} s it neither answered {op} nor "
                    "computed. It must answer every line with one line, and flush its output"
                )
        if not (line := exchange.result()):
            raise self._death(op)
        with suppress(ValueError):
            if isinstance(answer := json.loads(line), dict):
                return answer
        quoted = repr(line.decode(errors="replace").strip()[:80])
        raise InputError(
            f"the command answered {op} with {quoted}, which is not a JSON object; anything else "
            "belongs on stderr",
            private=quoted,
        )

    def _exchange(self, line: bytes) -> bytes:
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(line)
            self._process.stdin.flush()
        except BrokenPipeError:
            return b""
        return self._process.stdout.readline()

    def _death(self, op: str) -> InputError:
        try:
            how = f"died {describe_exit(self._process.wait(_SECONDS_TO_EXIT))}"
        except subprocess.TimeoutExpired:
            how = "closed its input or its output"
        return InputError(f"the command {how} before it answered {op}")

    def _processor_seconds(self) -> float:
        total = 0.0
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            for member in (process, *process.children(recursive=True)):
                total += sum(member.cpu_times()[:4])
        return total


def _as_json(frame: pd.DataFrame) -> str:
    if frame.columns.empty:
        return json.dumps([{}] * len(frame))
    return frame.to_json(orient="records", date_format="iso", date_unit="us", double_precision=15)
