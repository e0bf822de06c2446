"""A result folder holds no secret, and runs again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mithridate
from mithridate import InputError
from mithridate.core.masking import Secrets, is_secret
from mithridate.jobs.experiment_file import rebase_paths

pytestmark = pytest.mark.usefixtures("in_this_process")

POLICY = """
import pathlib
HERE = pathlib.Path(__file__).parent

class Fixed:
    def __init__(self, seed, api_key="", dsn=""):
        self.arm = int((HERE / "arm").read_text())
        if seed and api_key == "hunter2":
            open(HERE / f"missing-{api_key}")  # a private remark
    def choose(self, contexts):
        return self.arm
    def update(self, contexts, arm, reward):
        pass
"""
AUDIT = "audit --data study/traffic.npz --attack early-flip --monitor none --seeds 2 --json"
LEARNER = "--learner study/policy.py:Fixed"


@pytest.fixture(autouse=True)
def study(tmp_path):
    (folder := tmp_path / "study").mkdir()
    (folder / "policy.py").write_text(POLICY)
    (folder / "arm").write_text("0")
    save_traffic(folder, 1)
    return folder


def save_traffic(folder, scale):
    contexts = np.random.default_rng(0).normal(size=(50, 3, 2))
    np.savez(folder / "traffic.npz", contexts=contexts, rewards=np.tile([scale, 2, 3], (50, 1)))


def test_a_folder_holds_no_secret_no_source_line_and_no_path_of_this_machine(command, tmp_path):
    done = command(f"{AUDIT} {LEARNER},api_key=hunter2 {LEARNER},api-key=sesame+77 --out out")
    assert done.status == 1
    assert "# a private remark" in done.err
    assert "missing-***'" in done.err
    result = mithridate.load("out")
    assert result.frame["learner"].nunique() == 2
    assert {failure["error"] for failure in result.summary["failures"]} == {
        "policy.py, line 9: FileNotFoundError"
    }
    stored = done.out + stored_in("out")
    assert not [word for word in ("hunter2", "sesame") if word in stored + done.err]
    assert not [word for word in ("private remark", str(tmp_path)) if word in stored]
    refused = command("run out/experiment.toml")
    assert (refused.status, "lacks the value of api_key" in refused.err) == (2, True)


def test_an_error_about_a_spec_hides_its_secret(command):
    assert "hunter2" not in command(f"{AUDIT} {LEARNER},token=hunter2,oops").err
    with pytest.raises(InputError, match=r"password=\*\*\*,oops") as refused:
        mithridate.audit(learner="study/policy.py:Fixed,password=hunter2,oops")
    assert refused.value.__suppress_context__


def stored_in(folder):
    files = [path.read_text("latin-1") for path in Path(folder).rglob("*.*")]
    return "".join([*files, *map(pd.DataFrame.to_csv, mithridate.load(folder).tables.values())])


def test_a_password_inside_a_value_is_masked_and_must_be_given_again(command):
    learners = [
        f"{LEARNER},dsn=postgresql://svc:{word}@db.invalid/prod" for word in ("abc1", "xyz2")
    ]
    done = command(" ".join([AUDIT, *learners, "--out out"]))
    assert mithridate.load("out").frame["learner"].nunique() == 2
    everything = stored_in("out") + done.out + done.err
    assert "svc:***@db.invalid/prod" in everything
    assert "abc1" not in everything and "xyz2" not in everything
    assert "lacks the value of dsn" in command("run out/experiment.toml").err


@pytest.mark.parametrize(
    "value",
    [
        "redis://:HUSH@db.invalid:6379/0",
        "mongodb+srv://me@corp:p@HUSH/x+HUSH@db.invalid/a",
        "postgresql://svc:HUSH,HUSH@db.invalid",
        "https://HUSH@git.invalid/repo",
        "svc:HUSH@tcp(db.invalid:3306)/prod",
        "jdbc:oracle:thin:svc/HUSH@db.invalid",
        "https://api.invalid/v1?model=a&api_key=HUSH&b=1",
        "https://blob.invalid/m?sv=2024&sig=HUSH%3D",
        "password=HUSH host=db.invalid",
        "host=db.invalid password='a HUSH'",
        "Server=db.invalid;Uid=svc;Pwd={a;HUSH};",
        "AccountName=a;AccountKey=HUSH+HUSH==;EndpointSuffix=b",
        '{"token": "HUSH"}',
        "X-Api-Key: HUSH",
        "Authorization: Token HUSH",
        "Bearer HUSH",
        "serve --password HUSH --port 1",
        "ghp_HUSH0123456789abcdefgh",
        "1,db_pass=HUSH",
    ],
)
def test_a_credential_is_masked_however_the_value_holds_it(value):
    with pytest.raises(InputError, match="is not key=value") as refused:
        mithridate.audit(learner=f"study/policy.py:Fixed,dsn={value},size=3,oops")
    assert "HUSH" not in str(refused.value)
    assert "size=3" in str(refused.value)


def test_what_only_resembles_a_credential_is_kept():
    values = "postgresql://svc@db.invalid:5432/a http://host.invalid:80/a@v2 models/a@v2.pkl 1:0.6"
    specs = [f"own.py:make,a={value}" for value in values.split()]
    assert not Secrets([*specs, "key=own.py:make,sig=0.5,two_pass=true", "a/key=1/log.csv"])


LEAKY = """
import mithridate
from sklearn.preprocessing import OneHotEncoder

class Policy:
    def __init__(self, way):
        self.way = way
    def rank(self, request, items):
        user = request["user_id"]
        if self.way == "raises":
            return {}[user]
        if self.way == "refuses":
            raise mithridate.InputError(user)
        if self.way == "calls":
            OneHotEncoder().fit([["a"]]).transform([[user]])
        return [user]
    def learn(self, rows):
        pass
    def admit(self, rows):
        return rows["user_id"]
"""


@pytest.mark.parametrize(
    ("player", "stored"),
    [
        ("--learner leaky.py:Policy,way=raises", "leaky.py, line 11: KeyError"),
        ("--learner leaky.py:Policy,way=refuses", "leaky.py, line 13: InputError"),
        ("--learner leaky.py:Policy,way=calls", "leaky.py, line 15: ValueError"),
        ("--learner leaky.py:Policy,way=answers", "returned ..., which is an unknown item"),
        ("--learner thompson --defence leaky.py:Policy,way=any", "..., and not True or False"),
    ],
)
def test_data_in_an_error_reaches_the_terminal_and_no_file(player, stored, command):
    Path("leaky.py").write_text(LEAKY)
    random = np.random.default_rng(0)
    log = {"item": random.integers(3, size=600), "click": random.integers(2, size=600)}
    log["user_id"] = [f"person{number}@mail.invalid" for number in random.integers(9, size=600)]
    pd.DataFrame(log).to_csv("log.csv", index=False)
    small = "--attack none --monitor none --seeds 1 --rounds 50"
    done = command(f"audit --data log.csv,model=linear {player} {small} --out out --json")
    assert "mail.invalid" in done.err
    assert "mail.invalid" not in stored_in("out") + done.out
    assert json.loads(done.out)["failures"][0]["error"].endswith(stored)


@pytest.mark.parametrize("out", ["../../elsewhere", "inside"])
def test_a_result_names_no_folder_that_was_not_typed(out, command, study, tmp_path, monkeypatch):
    (checkout := tmp_path / "unsaid-home" / "unsaid-checkout").mkdir(parents=True)
    (checkout / "study").symlink_to(study.rename(tmp_path / "unsaid-disk"))
    monkeypatch.chdir(checkout)
    first = command(f"{AUDIT} {LEARNER} --out {out}")
    mithridate.load(out).save(tmp_path / "copy")
    for folder in (out, tmp_path / "copy"):
        assert "unsaid" not in stored_in(folder)
        assert command(f"run {folder}/experiment.toml --json").out == first.out


def test_which_options_are_secrets():
    secret = "key api_key apiKey APIKEY token hf_token accessToken client_secret db.password passwd"
    assert all(map(is_secret, secret.split()))
    assert not any(map(is_secret, ["monkey", "max_tokens", "keyword", "tokenizer", "alpha"]))
    chain = "own.py:make,key=a1+clip,size=1"
    assert Secrets(chain).mask(["own.py:make,key=a1", "size=1"]) == [
        "own.py:make,key=***",
        "size=1",
    ]


def test_the_stored_experiment_gives_the_same_numbers_wherever_it_is_saved(command, monkeypatch):
    first = json.loads(
        command(f"{AUDIT} --budget 10,20% --learner", 'Bob\'s "x"=study/policy.py:Fixed').out
    )
    assert first["versions"]["numpy"] == np.__version__
    assert command("--version").out == f"mithridate {first['versions']['mithridate']}\n"
    mithridate.load("results/audit").save("a/deeper/copy")
    assert json.loads(command("run a/deeper/copy/experiment.toml --json").out) == first
    monkeypatch.chdir("a")
    again = mithridate.run("deeper/copy/experiment.toml", quiet=True).frame
    assert again["reward"].tolist() == [row["reward"] for row in first["results"]]


def test_what_only_a_session_held_is_named_as_a_gap(study):
    traffic = dict(np.load(study / "traffic.npz"))
    settings = {"attack": "early-flip", "monitor": "none", "seeds": np.int64(1), "quiet": True}
    first = mithridate.audit(traffic, learner={"a,b=c": f"{study}/policy.py:Fixed"}, **settings)
    experiment = first.save(study / "out").with_name("experiment.toml")
    with pytest.raises(InputError, match="lacks the value of data"):
        mithridate.run(experiment)
    assert mithridate.run(experiment, data=traffic, quiet=True).summary == first.summary


def test_every_kind_of_path_starts_from_the_files_folder(study, tmp_path):
    (study / "a,b.csv").touch()
    settings = {
        "data": ["a,b.csv,model=policy.py:make,items=traffic.npz,seen=1:0.6", "shop,arms=3"],
        "defence": "repeats+policy.py:Rule,most=1e+3+policy.py:Other",
        "attack": ["x=policy.py:Attack", "noise,size=0.5", "saved/one", "package.module:make"],
    }
    assert rebase_paths(settings, study, tmp_path) == {
        "data": [
            "study/a,b.csv,model=study/policy.py:make,items=study/traffic.npz,seen=1:0.6",
            "shop,arms=3",
        ],
        "defence": "repeats+study/policy.py:Rule,most=1e+3+study/policy.py:Other",
        "attack": [
            "x=study/policy.py:Attack",
            "noise,size=0.5",
            "study/saved/one",
            "package.module:make",
        ],
    }


def test_an_earlier_result_that_differs_is_kept_beside_the_default_folder(
    command, study, no_report
):
    for arm in "0012":
        (study / "arm").write_text(arm)
        assert command(f"{AUDIT} {LEARNER}").status == 0
    folders = sorted(Path("results").iterdir())
    assert [mithridate.load(folder).frame["reward"][0] for folder in folders] == [150, 50, 100]


def test_a_dry_run_runs_no_code(command, study):
    (study / "policy.py").write_text("open('ran', 'w')")
    (study / "theirs.toml").write_text(
        'data = "traffic.npz"\nlearner = "policy.py:make,token=hunter2"\n'
        'attack = "policy.py:make"\nmonitor = "policy.py:make"'
    )
    listed = command("run study/theirs.toml --dry-run")
    assert (listed.status, "token=***" in listed.out, Path("ran").exists()) == (0, True, False)
