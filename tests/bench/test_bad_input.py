import pytest

from bench.settings import resolve_settings


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--env", "seaqest"], "Did you mean 'seaquest'"),
        (["--env", "mario-9-1"], "1 to 8"),
        (["--env", "pong"], "--agent"),
        (["--env", "combat"], "one player"),
        (["--env", ""], "empty"),
        (["--explainers", "lyme"], "Did you mean 'lime'"),
        (["--explainers", "nowhere.py:Mine"], "no file nowhere.py"),
        (["--explainers", "nowhere.npz"], "no file nowhere.npz"),
        (["--explainers", "lime,lime=rise"], "Two explainers"),
        (["--explainers", "curve=rise"], "section"),
        (["--set", "rise.mask=5"], "Did you mean 'masks'"),
        (["--set", "rise.masks=0"], "greater than or equal to 1"),
        (["--set", "rise.masks=1e9"], "less than or equal to 1000000"),
        (["--set", "rise.keep=NaN"], "rise.keep"),
        (["--set", "rice.masks=5"], "Did you mean 'rise'"),
        (["--set", "masks"], "NAME=VALUE"),
        (["--set", "masks=5"], "NAME.OPTION=VALUE"),
        (["--sweep", "rise.masks=5,5"], "Sweep values that differ"),
        (["--sweep", "curve.max_points=2,3"], "--set"),
        (["--split", "train"], "valid"),
        (["--agent", "a=bundled,A=bundled"], "Two agents"),
        (["--set", "curve.maxpoints=5"], "Did you mean 'curve.max_points'"),
        (["--preset", "quik"], "Did you mean 'quick'"),
        (["--states", "0"], "greater than or equal to 1"),
        (["--states", "121"], "collect.test=121"),
        (["--states", "99999"], "10000"),
        (["--seeds", "1,x"], "seeds"),
        (["--seeds", "1,1"], "twice"),
        (["--reference", "blak"], "Did you mean 'black'"),
        (["--metrics", "fidelty"], "Did you mean 'fidelity'"),
        (["--precision", "int8"], "float32"),
        (["--device", "cuda:99"], "--device cpu"),
        (["--device", "gpu"], "cuda"),
        (["--jobs", "0"], "from 1"),
        (["--name", "../up"], "--name"),
        (["--agent", "nowhere.zip"], "nowhere.zip. --agent takes"),
        (["--out", f"{__file__}/below"], "--out"),
        (["--cache", f"{__file__}/below"], "--cache"),
        (["--weights", __file__], "not a folder"),
    ],
)
def test_one_clear_line_before_any_work(cli, tmp_path, flags, words):
    cli.cache = tmp_path / "cache"
    if flags[0] == "--env":
        ran = cli.run("rise", env=flags[1], status=2)
    else:
        ran = cli.run("rise", *flags, status=2)
    assert words in ran.err
    assert ran.err.count("\n") == 1
    assert not (cli.cache.exists() or any(cli.folder.iterdir()))


def test_a_preset_as_windows_saves_it_reads_the_same(tmp_path):
    text = "states = 7\n[explainers]\nrise.masks = 9\n"
    (tmp_path / "a.toml").write_text(text)
    (tmp_path / "b.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert resolve_settings(f"{tmp_path}/a.toml") == resolve_settings(f"{tmp_path}/b.toml")


@pytest.mark.parametrize(
    ("text", "words"), [("states = ", "not TOML"), ("state = 5", "Did you mean 'states'")]
)
def test_a_bad_preset_file(cli, tmp_path, text, words):
    (tmp_path / "mine.toml").write_text(text)
    assert words in cli.run("rise", "--preset", tmp_path / "mine.toml", status=2).err


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_damaged_results_are_named(cli, suffix):
    cli.run("ones")
    path = cli.results() / f"toy/ones.seed-any.{suffix}"
    path.write_bytes(path.read_bytes()[:-9])
    ran = cli("report", "smoke", "--out", cli.folder)
    assert (ran.status, path.name in ran.err) == (2, True)
    cli.run("ones", "--overwrite")
