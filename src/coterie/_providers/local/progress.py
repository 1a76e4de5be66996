"""Showing a first start on standard error: bars in a terminal, a few lines elsewhere."""

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn, TimeRemainingColumn


class Display:
    """Shows one stage at a time. A stage without a total is only announced."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False)
        self._stage = ""
        self._quarter = 0
        self._bar: tuple[Progress, TaskID] | None = None

    def show(self, stage: str, done: int, total: int) -> None:
        if stage != self._stage:
            self._begin(stage, total)
        if self._bar:
            self._bar[0].update(self._bar[1], completed=done)
        elif total and self._quarter < 4 * done // total < 4:
            self._quarter = 4 * done // total
            self._say(f"  {25 * self._quarter}%")
        if total and done >= total:
            self.close()

    def close(self) -> None:
        if self._bar:
            bar, self._bar = self._bar[0], None
            bar.stop()

    def _begin(self, stage: str, total: int) -> None:
        self.close()
        self._stage, self._quarter = stage, 0
        self._say(f"{stage} ({decimal(total)})" if total else stage)
        if total and self._console.is_interactive:
            columns = TextColumn(" "), BarColumn(), DownloadColumn(), TimeRemainingColumn()
            # By default rich would send the program's own standard output to this console.
            bar = Progress(*columns, console=self._console, redirect_stdout=False, redirect_stderr=False)
            self._bar = bar, bar.add_task("", total=total)
            bar.start()
            self._console.show_cursor()  # A killed program could not bring it back.

    def _say(self, line: str) -> None:
        # Not through rich, which answers a closed pipe by ending the program.
        print(line, file=self._console.file, flush=True)
