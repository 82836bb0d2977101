"""Pages that the command in `CER` writes, opened from their files in a Chromium that is offline."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, Page, sync_playwright

BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]


class Desk:
    """A scratch folder and a tab. `faults` has each error in the tab, and each request for another file."""

    def __init__(self, folder: Path, page: Page) -> None:
        self.folder, self.page = folder, page
        self.faults: list[str] = []
        self.address = (folder / "page.html").as_uri()
        page.on("pageerror", lambda error: self.faults.append(f"{error.stack}"))
        page.on("console", lambda message: self.faults.append(message.text))
        page.on("request", lambda request: None if request.url == self.address else self.faults.append(request.url))

    def cer(self, *words: str) -> Any:
        done = subprocess.run([os.environ["CER"], *words, "--json"], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def compile(self, program: Path | str, *flags: str) -> None:
        """A string is the program's text."""
        if isinstance(program, str):
            (self.folder / "program.cer").write_text(program)
            program = Path("program.cer")
        self.cer("compile", str(program), "-o", "bundle", *flags)

    def open(self) -> Any:
        """Gives what `inspect --json` says."""
        report = self.cer("inspect", "bundle", "--html", "page.html")
        self.page.goto(self.address)
        self.page.wait_for_selector("#pool .limit", state="attached")
        return report


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    assert path, "the tests need Chromium: run tools/install-deps, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def desk(browser: Browser, tmp_path: Path) -> Iterator[Desk]:
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 900}) as context:
        own = Desk(tmp_path, context.new_page())
        yield own
        assert own.faults == []
