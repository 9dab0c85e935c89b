"""Finds the programs in Markdown pages, and runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import requests

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def programs(page):
    """List a page's Python blocks that have no title. Each is a whole program."""
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)


def files(*pages):
    """Map the title of each titled block, which is a file's path, to its content."""
    text = "".join(page.read_text("utf-8") for page in pages)
    return dict(re.findall(r'```\w+ title="(.*?)"\n(.*?)```', text, re.S))


def write_files(pages, monkeypatch):
    """Write the pages' files to the working folder, and put our commands on the `PATH`."""
    for name, content in files(*pages).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, "utf-8")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def run_program(code):
    """Run a program. Most assert their own result, but those with a Trainer only log theirs."""
    exec(code, names := {})
    if "trainer" in names:
        assert names["trainer"].callback_metrics["test/accuracy"] > 0.9


def ask_the_server(*applicants):
    """Start the loans tutorial's server, and return its answer to each JSON text."""
    with subprocess.Popen([sys.executable, "serve.py", "0"], stdout=subprocess.PIPE) as server:
        try:
            (client := requests.Session()).trust_env = False
            address = server.stdout.readline().strip()
            return [client.post(address, text, timeout=120).json() for text in applicants]
        finally:
            server.kill()
