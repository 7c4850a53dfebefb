"""A new project's pipeline and CI files, derived from the pipeline that gdlib itself runs."""

import io
import json
import urllib.parse
from importlib import metadata
from pathlib import Path

from ruamel.yaml import YAML

import gdlib
from gdlib.pipeline import FINGERPRINT_FILE

_SOURCE_STAGES = ("generate", "download")  # a project brings its own table

GITIGNORE = "/dvc_plots/\n*.partial\n"

_WORKFLOW = """\
name: {name}
on: [push, pull_request]
permissions:
  contents: read
jobs:
  reproduce:
    runs-on: ubuntu-latest
    defaults:
      run:
        working-directory: {folder}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: pip install -r requirements.txt
      # A table that DVC tracks, not git, needs a remote: `dvc remote add -d`, then `dvc push`.
      - name: Fetch the tables
        run: git ls-files -z '*.dvc' | xargs -0 -r dvc pull
      - run: dvc repro --force
      - name: Summarise
        if: always()
        run: |
          {{
            dvc metrics show --md metrics/evaluate
            dvc metrics show --md metrics/verify
            echo "Rebuilt, against the committed metrics:"
            dvc metrics diff --md
          }} >> "$GITHUB_STEP_SUMMARY"
"""


def pipeline_files() -> dict[str, str]:
    package = Path(gdlib.__file__).parent
    # A wheel carries these as package data; a checkout has them beside the package.
    home = package / "template" if (package / "template").is_dir() else package.parent
    paths = [*home.glob("stages/*.py"), *home.glob("plots/templates/*.json")]
    files = {
        path.relative_to(home).as_posix(): path.read_text("utf-8")
        for path in paths
        if path.stem not in _SOURCE_STAGES
    }
    return files | {
        "dvc.yaml": _derived_pipeline((home / "dvc.yaml").read_text("utf-8")),
        "stages/.gitignore": "__pycache__/\n",
        # Else DVC would put a .gitignore in each folder of plots, and then read it as a plot.
        "plots/.gitignore": "/*/\n!/templates/\n",
        "stages/.gitattributes": "* text eol=lf\n",  # DVC hashes these scripts
    }


def _derived_pipeline(text: str) -> str:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    pipeline = yaml.load(text)
    stages = pipeline["stages"]
    for name in _SOURCE_STAGES:
        del stages[name]
    for stage in stages.values():  # a project has no folder gdlib/ to depend on
        deps = stage.get("do", stage).get("deps", [])
        if FINGERPRINT_FILE.as_posix() in deps:
            deps.remove("gdlib")
        elif deps:
            deps[deps.index("gdlib")] = FINGERPRINT_FILE.as_posix()
    out = io.StringIO()
    yaml.dump(pipeline, out)
    return out.getvalue()


def workflow(name: str, folder: Path) -> str:
    """`folder` is the project's, from the root of its git repository."""
    # GitHub would evaluate ${{ ... }} in a folder's name.
    escaped = folder.as_posix().replace("${{", "${{ '${{' }}")
    return _WORKFLOW.format(name=json.dumps(f"Reproduce {name}"), folder=json.dumps(escaped))


def requirements() -> str:
    """gdlib from where this copy came. By name alone, pip would fetch some other package."""
    try:
        origin = json.loads(metadata.distribution("gdlib").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    parts = urllib.parse.urlsplit(origin.get("url", ""))
    host = parts.netloc if parts.scheme == "ssh" else parts.netloc.rpartition("@")[2]
    if parts.scheme in ("", "file"):  # a path on this machine is of no use to CI
        return (
            "# Name a git URL or wheel of gdlib that CI can reach, such as\n"
            "# gdlib @ git+https://HOST/OWNER/gdlib.git@COMMIT\n"
        )
    url = f"{parts.scheme}://{host}{parts.path}"
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"gdlib @ {url}\n"
