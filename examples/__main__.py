"""Run an example: `python -m examples NAME`, followed by any flags of `mithridate run`."""

import subprocess
import sys
from pathlib import Path

FOLDERS = {path.parent.name: path.parent for path in Path(__file__).parent.glob("*/audit.toml")}


def main(name="", *flags):
    if name not in FOLDERS:
        sys.exit(f"Name one of these examples: {', '.join(sorted(FOLDERS))}.")
    folder = FOLDERS[name].resolve()
    if (folder / "generate.py").exists():
        subprocess.run([sys.executable, "generate.py"], cwd=folder, check=True)
    out = [] if "--out" in flags else ["--out", Path("results", name)]
    command = [sys.executable, "-m", "mithridate", "run", folder / "audit.toml", *out, *flags]
    sys.exit(subprocess.run(command, check=False).returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
