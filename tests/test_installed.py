"""The committed package, installed into a clean environment outside the checkout. This needs a package index."""

import os
import re
import shutil
import subprocess
import sys
import venv

import pytest
import requests

from tests.inputs import SOAK
from tests.servers import CHECKOUT

pytestmark = [pytest.mark.skipif(not SOAK, reason="`make soak` runs it"), pytest.mark.timeout(900)]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_where_the_checkout_is_out_of_reach(source, tmp_path):
    environ = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    here = {"cwd": tmp_path, "env": environ, "text": True}
    programs, pins = tmp_path / "venv/bin", ("-c", CHECKOUT / "constraints.txt")

    def run(program, *arguments, code=0):
        done = subprocess.run([programs / program, *arguments], capture_output=True, **here)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    venv.create(tmp_path / "venv", with_pip=True)
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=CHECKOUT, text=True).strip()
    url = f"git+file://localhost{CHECKOUT}@{head}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", url)
        url = next(tmp_path.glob("*.whl")).as_uri()
    run("pip", "install", *pins, f"cenotaph @ {url}")

    run("cenotaph", "demo")
    run("cenotaph", "policy", "test", "four-eyes")
    shutil.unpack_archive(CHECKOUT / "tests/frozen/store.zip", tmp_path / ".cenotaph")
    run("cenotaph", "upgrade")
    run("cenotaph", "verify", "--deep")
    for extra, *command in ("service", "serve"), ("observe", "observe"), ("mcp", "mcp", "--actor", "bot"):
        assert f'pip install ".[{extra}]"' in run("cenotaph", *command, code=2)

    run("pip", "install", *pins, f"cenotaph[service] @ {url}")
    command = [programs / "cenotaph", "demo", "--serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **here) as demo, requests.Session() as session:
        try:
            console, session.trust_env = re.search(r"http://127\.0\.0\.1:\S+", demo.stdout.readline())[0], False
            assert "Sign in" in session.get(console).text
            assert session.get(f"{console}/static/console.css").status_code == 200
        finally:
            demo.terminate()
