"""Writing and editing the files of a project."""

MANIFEST = 'name = "f"\ndescription = "-"\nparameters.type = "object"\nsource = "main.py"\n'


def project(folder, code, more=""):
    folder.mkdir(exist_ok=True)
    (folder / "function.toml").write_text(MANIFEST + more)
    (folder / "main.py").write_text(code)
    return folder


def edit(file, old, new):
    text = file.read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new), "utf-8")
