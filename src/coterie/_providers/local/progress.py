"""Show a model's first start on standard error: as bars in a terminal, and as a few lines elsewhere."""

from typing import NamedTuple

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn, TimeRemainingColumn


class _Bar(NamedTuple):
    progress: Progress
    task: TaskID


class ProgressDisplay:
    """Shows one stage at a time. A stage without a total is only announced."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False)
        self._stage = ""
        self._quarters_shown = 0
        self._bar: _Bar | None = None

    def show(self, stage: str, done: int, total: int) -> None:
        """Show that `done` bytes of a stage's `total` are finished."""
        if stage != self._stage:
            self._begin_stage(stage, total)
        if self._bar:
            self._bar.progress.update(self._bar.task, completed=done)
        elif total:
            self._show_quarters(4 * done // total)
        if total and done >= total:
            self.close()

    def close(self) -> None:
        """Stop the bar, if one is showing."""
        bar = self._bar
        self._bar = None
        if bar:
            bar.progress.stop()

    def _begin_stage(self, stage: str, total: int) -> None:
        self.close()
        self._stage = stage
        self._quarters_shown = 0
        self._print(f"{stage} ({decimal(total)})" if total else stage)
        if total and self._console.is_interactive:
            self._start_bar(total)

    def _start_bar(self, total: int) -> None:
        columns = (TextColumn(" "), BarColumn(), DownloadColumn(), TimeRemainingColumn())
        # By default rich would send the program's own standard output to this console.
        progress = Progress(*columns, console=self._console, redirect_stdout=False, redirect_stderr=False)
        self._bar = _Bar(progress, progress.add_task("", total=total))
        progress.start()
        # rich hides the cursor, and a program that is killed could not bring it back.
        self._console.show_cursor()

    def _show_quarters(self, quarters_done: int) -> None:
        """Print a line at 25%, 50% and 75%."""
        if self._quarters_shown < quarters_done < 4:
            self._quarters_shown = quarters_done
            self._print(f"  {25 * quarters_done}%")

    def _print(self, line: str) -> None:
        # This avoids rich, which answers a closed pipe by ending the program.
        print(line, file=self._console.file, flush=True)
