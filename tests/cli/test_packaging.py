"""What is shipped."""

import os
import re
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.support.manual import ROOT


def test_the_wheel_holds_the_whole_package_and_runs_the_demo(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if name.startswith("greenroom/")}
        archive.extractall(site := tmp_path / "site")
    files = (file for file in (ROOT / "greenroom").rglob("*") if file.is_file())
    assert shipped == {str(f.relative_to(ROOT)) for f in files if f.parent.name != "__pycache__"}
    assert "greenroom/py.typed" in shipped

    script = "import greenroom.cli as cli; print(cli.__file__); cli.main(['demo'])"
    variables = os.environ | {"PYTHONPATH": str(site)}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables)
    assert printed.decode().startswith(str(site)) and b"The books balance." in printed


def test_the_demo_runs_the_checkout_of_the_examples():
    demo, example = ROOT / "greenroom/cli/loadtest", ROOT / "examples/checkout"
    assert (demo / "checkout.wasm").read_bytes() == (example / "checkout.wasm").read_bytes()
    assert (demo / "checkout.toml").read_bytes() == (example / "function.toml").read_bytes()


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "greenroom", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split()[-1] for line in imports.splitlines()}
    assert "click" in loaded
    assert not loaded & {"trio", "pydantic", "wasmtime", "quart", "numpy", "httpx", "mcp"}


def test_the_docs_name_only_pages_headings_and_tests_that_exist():
    tests = "".join(f"{file.name} {file.read_text()}" for file in ROOT.glob("tests/**/test_*.py"))
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")):
        prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
                assert anchor in anchors, (page.name, path, anchor)
        for name in re.findall(r"`(test_[\w.]+)`", prose):
            assert re.search(rf"\b{name}\b", tests), (page.name, name)
