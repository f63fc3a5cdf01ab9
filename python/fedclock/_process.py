"""Finds the `fedclock` command, runs it, and follows the events that it reports with `--events`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from importlib import metadata
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

from ._errors import Error, InputError, RunError
from ._progress import Progress

Event = dict[str, Any]

# How the command's argument parser begins a complaint.
USAGE_ERROR = re.compile("error: (unexpected (argument|value)|invalid value|a value is|the argument|the following)")

# The file in which a run keeps a stored object.
STORED_FILE = re.compile(r"/attached/\w+_[0-9a-f]{12}\.py")

HOW_TO_INSTALL = "`pip install .` at the root of fedclock's repository installs the command together with this package"


def find_command() -> str:
    """The command that `FEDCLOCK_COMMAND` names, or else the one installed with this package, or the one on PATH."""
    if named := os.environ.get("FEDCLOCK_COMMAND"):
        return named
    # The installer's record of the files leads to the command also where its folder is not on PATH.
    for distribution in metadata.distributions(name="fedclock"):
        for file in distribution.files or []:
            if file.name in ("fedclock", "fedclock.exe") and os.path.isfile(file.locate()):
                return os.path.normpath(file.locate())
    if on_path := shutil.which("fedclock"):
        return on_path
    raise Error(f"this package was installed without the `fedclock` command, and none is on PATH. {HOW_TO_INSTALL}")


def command_environment() -> dict[str, str]:
    """Makes the command run the user's Python code with this interpreter, unless the config names another."""
    return {**os.environ, "FEDCLOCK_PYTHON": sys.executable}


def execute(arguments: list[str], config_text: str, quiet: bool) -> Path:
    """Runs the command to its end, with `config_text` as its standard input, and returns the folder of its results."""
    __tracebackhide__ = True
    # In a worker this package has no files. Without the check, a script that is its own model would start runs forever.
    if "__file__" not in globals():
        raise Error('a file that a run imports starts a run itself; put that call under `if __name__ == "__main__":`')

    program = find_command()
    with Progress(quiet) as progress:
        call = _Call([program, "--events", *arguments], config_text, progress)
        interrupted = call.wait()
    if interrupted:
        raise KeyboardInterrupt(_how_to_go_on(arguments[0], call.folder))
    return call.result()


def _how_to_go_on(subcommand: str, folder: Path | None) -> str:
    if folder is None:
        return "nothing had begun"
    if subcommand == "compare":
        return f"make the same call again to go on in {folder}"
    if subcommand == "replay":
        return f"the rounds so far are in {folder}"
    return f"the run has stopped. To go on: fedclock.resume({str(folder)!r})"


class _Call:
    """One process of the command, and what it has reported so far."""

    def __init__(self, words: list[str], config_text: str, progress: Progress) -> None:
        self.folder: Path | None = None
        self._program = words[0]
        self._progress = progress
        self._failure: Event | None = None
        self._has_sent_an_event = False
        # What the command said against its arguments. It does that before any event, and then ends.
        self._usage_error: list[str] = []
        # A relative folder in an event starts here, even if another thread changes the working directory.
        self._directory = Path.cwd()

        environment = command_environment()
        # Jupyter sets this, and the argument parser would then colour its complaints even in a pipe.
        environment.pop("CLICOLOR_FORCE", None)
        with tempfile.TemporaryFile() as config:
            config.write(config_text.encode())
            config.seek(0)
            pipe = subprocess.PIPE
            try:
                self._process = subprocess.Popen(words, stdin=config, stdout=pipe, stderr=pipe, env=environment)
            except OSError as cause:
                raise Error(f"cannot start {self._program}: {cause}") from None

        # Threads only read the pipes. The caller's thread shows the lines, so that Jupyter puts them under its cell.
        self._lines: SimpleQueue[tuple[IO[bytes], bytes]] = SimpleQueue()
        self._open_pipes = {self._process.stdout, self._process.stderr}
        for stream in list(self._open_pipes):
            threading.Thread(target=self._read, args=(stream,), daemon=True).start()

    def wait(self) -> bool:
        """Follows the command until it has ended, and returns whether the caller was interrupted meanwhile.

        Each interrupt is passed on. The command saves its run at the first, and ends at once at a later one.
        """
        interrupted = False
        while True:
            try:
                self._follow()
                self._process.wait()
                return interrupted
            except KeyboardInterrupt:
                interrupted = True
                self._process.terminate()
            except BaseException:
                self._process.terminate()
                self._process.wait()
                raise

    def result(self) -> Path:
        """The folder of the results, or the command's failure as an exception."""
        if self._failure is not None:
            kind = InputError if self._failure["kind"] == "input" else RunError
            raise kind(self._explained(self._failure["text"]), self.folder)
        if self._usage_error and "'--events'" in self._usage_error[0]:
            raise Error(f"{self._program} is too old for this package. {HOW_TO_INSTALL}")
        if self._usage_error:
            # Advice on the command line follows the first paragraph.
            raise InputError("\n".join(self._usage_error).removeprefix("error: ").split("\n\n")[0])
        status = self._process.returncode
        if status != 0 or self.folder is None:
            cause = f"signal {-status}" if status < 0 else f"exit code {status}"
            raise RunError(f"{self._program} ended unexpectedly, with {cause}", self.folder)
        return self.folder

    def _explained(self, message: str) -> str:
        """The command's message, with the advice that holds in Python."""
        if self._progress.first_failure and "runs did not finish" in message:
            message += f". The first was {self._progress.first_failure}"
        cause, has_advice, _ = message.rpartition("To go on: fedclock resume ")
        if has_advice and STORED_FILE.search(cause):
            message = (
                f"{cause}A run keeps the object that it began with. Mend it and start a new run, with another `out`"
            )
        elif has_advice:
            message = f"{cause}To go on: fedclock.resume({str(self.folder)!r})"
        return message

    def _read(self, stream: IO[bytes]) -> None:
        """Queues each line, and an empty one for the end."""
        with stream:
            for line in stream:
                self._lines.put((stream, line))
        self._lines.put((stream, b""))

    def _follow(self) -> None:
        """Handles each line of output, until there will be no more."""
        while self._open_pipes:
            try:
                stream, line = self._lines.get(timeout=1)
            except Empty:
                # A program that the user's code has started may hold a pipe open long after the command has ended.
                if self._process.poll() is not None:
                    return
                continue
            if not line:
                self._open_pipes.remove(stream)
            elif stream is self._process.stdout:
                self._take_event(json.loads(line))
            else:
                self._take_printed(line.decode(errors="replace").rstrip("\r\n"))

    def _take_event(self, event: Event) -> None:
        self._has_sent_an_event = True
        # These lines only looked like a complaint, so the user's code printed them.
        while self._usage_error:
            self._progress.write(self._usage_error.pop(0))
        # A comparison names its own folder before those of its runs.
        if self.folder is None and "dir" in event:
            self.folder = self._directory / event["dir"]
        if event["event"] == "error":
            self._failure = event
        self._progress.show(event)

    def _take_printed(self, line: str) -> None:
        if not self._has_sent_an_event and (self._usage_error or USAGE_ERROR.match(line)):
            self._usage_error.append(line)
        else:
            self._progress.write(line)
