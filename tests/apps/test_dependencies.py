"""An app's `dependencies`, from distributions that are installed in a folder of the test's."""

import json
import sys

import pytest

from greenroom.manifests.projects import read_project
from greenroom.runtime.errors import GreenroomError
from greenroom.testing import open_scratch
from tests.support.apps import app_source


@pytest.fixture
def install(tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)

    def install(name, files, *headers):
        info = f"{name.replace('-', '_')}-1.0.dist-info"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1.0", *headers]
        files = files | {f"{info}/METADATA": "\n".join(lines).encode()}
        files[f"{info}/RECORD"] = "\n".join(f"{path},," for path in files).encode()
        for path, content in files.items():
            (site / path).parent.mkdir(parents=True, exist_ok=True)
            (site / path).write_bytes(content)

    return install


@pytest.fixture
def project(tmp_path):
    def project(*dependencies, app=""):
        (folder := tmp_path / "shop").mkdir(exist_ok=True)
        (folder / "app.py").write_text(app)
        toml = f'app = "app.py"\ndependencies = {json.dumps(dependencies)}'
        (folder / "greenroom.toml").write_text(toml)
        return folder

    return project


def test_a_distribution_comes_with_what_it_requires_in_the_sandbox(install, project):
    install(
        "tax-rules",
        {
            "tax/__init__.py": b"raise SystemExit\r\n",
            "tax/old.py": "# coding: latin-1\n# é\n".encode("latin-1"),
            "tax/rates.csv": b"NO,25",
            "tax/rates.gz": b"\x1f\x8b\x00",
            "tax/tests/test_all.py": b"",
            "tax/__pycache__/old.pyc": b"\x00",
            "../bin/tax": b"",
        },
        "Provides-Extra: eu",
        "Requires-Dist: Tax.Base>=1",
        "Requires-Dist: annotated-types",
        'Requires-Dist: absent; sys_platform == "linux" or python_version < "3.14"',
        'Requires-Dist: tax-eu; extra == "eu"',
    )
    install("tax-base", {"base.py": b""}, "Requires-Dist: tax-rules")
    install("tax-eu", {"eu.py": b""})

    read = read_project(project("Tax_Rules", "greenroom"))
    files = read.fields["app"]["files"]
    assert list(files) == ["app.py", "base.py", "tax/__init__.py", "tax/old.py", "tax/rates.csv"]
    assert files["tax/__init__.py"] == "raise SystemExit\n"
    assert read.warnings == [
        "An app holds only text files, so tax-rules goes without tax/rates.gz."
    ]
    assert "tax" not in sys.modules
    assert "eu.py" in read_project(project("tax-base", "tax-rules[eu]")).fields["app"]["files"]


@pytest.mark.parametrize(
    ("wanted", "said"),
    [
        ("absent", 'absent is not installed beside greenroom. Run: pip install "absent"'),
        ("needy", "absent, which needy requires, is not installed"),
        ("needy>=2", "needy is installed at version 1.0"),
        ("needy[all]", "needy has no extra 'all'"),
        ("quick_module", 'the distribution that has this module: "quick"'),
        ("quick", r"quick has compiled code \(quick_module/fast.abi3.so\)"),
        ("linked", "without -e"),
        ("same", "The app and a dependency both have app"),
        ("two words", "is no requirement"),
    ],
)
def test_a_dependency_that_cannot_go_is_refused_with_its_cure(install, project, wanted, said):
    install("needy", {}, "Requires-Dist: absent")
    install("quick", {"quick_module/__init__.py": b"", "quick_module/fast.abi3.so": b""})
    install("linked", {"linked-1.0.dist-info/direct_url.json": b'{"dir_info":{"editable": true}}'})
    install("same", {"app/__init__.py": b""})
    with pytest.raises(GreenroomError, match=f"greenroom.toml:2: .*{said}"):
        read_project(project(wanted))


async def test_an_app_imports_a_real_dependency_in_the_sandbox(project):
    text = '''
    import jmespath

    @app.query()
    def first(tx: ReadTx, names: list[str]) -> str:
        """The first in order."""
        return jmespath.search("sort(@)[0]", names)
    '''
    folder = project("jmespath", app=app_source(text)["files"]["app.py"])
    async with open_scratch(folder) as scratch:
        answer = await scratch.admin.call("function__first", {"names": ["b", "a"]})
    assert answer.result == {"value": "a"}
