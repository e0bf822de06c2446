import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_the_presets_the_template_and_the_type_marker(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        shipped = set(archive.namelist())
    source = ROOT / "src"
    for pattern in ("*.toml", "*.jinja", "*.css", "py.typed", "*.py"):
        wanted = {path.relative_to(source).as_posix() for path in source.rglob(pattern)}
        assert wanted
        assert wanted <= shipped
