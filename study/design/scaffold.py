"""Files for users to start from: a study of their own, and Slurm examples."""

import json
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from ..errors import InputError
from ..io.arguments import FilePath


def new(name: FilePath) -> Path:
    """Write NAME/NAME.py and NAME/NAME.yaml, and return the design's path."""
    from jinja2 import Template

    folder = Path(name)
    if not re.fullmatch(r"\w[\w .-]*", folder.name):
        raise InputError(f"Name the study with letters, digits, spaces, '-' or '_', not '{name}'.")
    module = json.dumps(f"{folder.name}.py", ensure_ascii=False)
    texts = {}
    for kind in ("py", "yaml"):
        template = (files(__package__) / "templates" / f"study.{kind}.jinja").read_text(encoding="utf-8")
        texts[f"{folder.name}.{kind}"] = Template(template, keep_trailing_newline=True).render(module=module)
    return _write_new(folder, texts)[-1]


def copy_slurm_files(folder: FilePath) -> list[Path]:
    """Copy the batch script and the site examples."""
    packaged = [file for file in files("study.slurm").iterdir() if file.name.endswith((".sbatch", ".yaml"))]
    return _write_new(Path(folder), {file.name: file.read_text(encoding="utf-8") for file in sorted(packaged, key=str)})


def _write_new(folder: Path, texts: Mapping[str, str]) -> list[Path]:
    from ..io.output import require_outside_stores  # it loads pandas

    require_outside_stores(folder / next(iter(texts)))
    if present := [name for name in texts if (folder / name).exists()]:
        raise InputError(f"{folder / present[0]} already exists, and is left as it is. Choose another name.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    return [folder / name for name in texts]
