"""What decides a job's numbers besides its settings: our code, the libraries and JAX's setup."""

import ast
import hashlib
import os
from functools import cache
from importlib.metadata import version
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("jax", "jaxlib", "optax", "numpy", "scipy", "scikit-learn")
_SHARED_CODE = (
    "numerics",
    "plugins/code.py",
    "datasets/layout.py",
    "datasets/rounds.py",
    "datasets/logs/decisions.py",
)
# These plan jobs, read data or analyse outputs. All that they give a job is in its identity.
# Any other file of a domain counts, so that forgetting one costs time and never a stale result.
_NEVER_IN_A_JOB = {
    "bandits/audit": "analysis api breaking check comparing data_facts grid plan settings"
    " specs threats values",
    "bandits/environments": "embedding files opening options rating_recipes row_recipes",
    "bandits/environments/logs": "opening",
    "populations/study": "analysis api combinations plan settings specs",
}
_SETUP_PREFIXES = ("JAX_", "XLA_")
_HARMLESS_SETUP = ("CACHE", "LOG", "TRACEBACK", "XLA_PYTHON_CLIENT")


@cache
def code_version(domain: str) -> str:
    """A hash of the code that a domain's jobs run, and of the numerical libraries' versions."""
    digest = hashlib.sha256()
    for source in job_sources(domain):
        digest.update(without_wording(source.read_bytes()).encode())
    for library in _LIBRARIES:
        digest.update(version(library).encode())
    return digest.hexdigest()


def job_sources(domain: str) -> list[Path]:
    roots = [_PACKAGE / name for name in (domain, *_SHARED_CODE)]
    files = [file for root in roots for file in (root.rglob("*.py") if root.is_dir() else [root])]
    spared = {
        _PACKAGE / at / name for at, names in _NEVER_IN_A_JOB.items() for name in names.split()
    }
    return sorted(file for file in files if spared.isdisjoint([file.with_suffix(""), file.parent]))


class _WordingRemover(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return ast.Raise()


def without_wording(source: bytes) -> str:
    """The code alone: without its layout, comments, docstrings and the text of its errors."""
    return ast.dump(_WordingRemover().visit(ast.parse(source)))


def is_numerical_setup(variable: str) -> bool:
    return variable.startswith(_SETUP_PREFIXES) and not any(w in variable for w in _HARMLESS_SETUP)


def numerical_setup() -> dict[str, str]:
    """The environment variables that can change JAX's numbers. Every worker is given these."""
    flags = "--xla_cpu_multi_thread_eigen=false --xla_cpu_parallel_codegen_split_count=1"
    # This halves the time to compile. Later releases dropped the flag, and abort on seeing it.
    if _jaxlib_version().startswith("0.10."):
        flags += " --xla_cpu_use_fusion_emitters=false"
    given = {name: os.environ[name] for name in sorted(os.environ) if is_numerical_setup(name)}
    return {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags} | given


@cache
def _jaxlib_version() -> str:
    return version("jaxlib")
