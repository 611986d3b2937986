"""What an experiment file means, and what is refused."""

import inspect
import operator
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxsample as js
from jaxsample import experiments
from jaxsample.experiments.cells import SETTINGS
from jaxsample.experiments.experiment_file import Plot, read_experiment
from jaxsample.experiments.methods import METHODS

ROOT = Path(__file__).parents[2]
PLAIN = 'model = "asia"\nmethod = "forward"\nnum_draws = 10\n'
PLANTED = """corpus = "planted"\nmethod = "lda"\nnum_topics = 2
num_documents = 5\nnum_words = 9\nplanted_topics = 2\n"""


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "trial.toml").write_bytes(text.encode())
        return tmp_path / "trial.toml"

    return write


def test_a_setting_goes_only_to_the_cells_that_take_it(config):
    text = """
        model = "asia"
        total_draws = 1e3
        [grid]
        method = ["forward", "gibbs"]
        num_chains = [4, 300]
    """
    experiment = read_experiment(config(text))
    shared = {"model": "asia", "total_draws": 1000}
    assert [cell.settings for cell in experiment.cells] == [
        shared | {"method": "forward", "num_draws": 1000},
        shared | {"method": "gibbs", "num_chains": 4, "num_draws": 250},
        shared | {"method": "gibbs", "num_chains": 300, "num_draws": 4},
    ]
    assert (experiment.title, experiment.seeds) == ("trial", [0])
    assert experiment.plots == [Plot(x="method", y="run_seconds", by=["num_chains"])]


def test_a_file_saved_on_windows_means_the_same(config):
    saved = read_experiment(config("\ufeff" + PLAIN.replace("\n", "\r\n"))).cells
    assert saved == read_experiment(config(PLAIN)).cells


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN + "seed = 1", "first: 'seeds'"),
        (PLAIN + "[gird]", "first: 'grid'"),
        (PLAIN + "[grid]\nnum_chain = [1]", "first: 'num_chains'"),
        (PLAIN + "[[plot]]\nx = 'num_draws'\ny = 'eror'", "first: 'error'"),
        (PLAIN + "[[plot]]\nx = 'num_drawz'\ny = 'error'", "first: 'num_draws'"),
        (PLAIN + "[[plot]]\nx = 'seed'\ny = 'error'\nby = 'metod'", "first: 'method'"),
        (PLAIN + "[[plot]]\nx = 'seed'", "plot needs the setting y"),
        (PLAIN + "[plot]\nx = 'seed'", r"\[\[plot\]\]"),
        (PLAIN.replace("forward", "gibs"), "first: 'gibbs'"),
        (PLAIN.replace("asia", "aisa"), "first: 'asia'"),
        (PLAIN.replace("asia", "random_dga"), "'random_dag'"),
        (PLAIN.replace("asia", "random_dag"), "needs the setting num_variables"),
        (PLAIN.replace("asia", "ising_grid") + "shape = 3", "needs a Bayesian network"),
        (PLAIN.replace("forward", "lda"), "needs a corpus"),
        (PLAIN.replace("forward", "gibbs") + "evidence = {xrey = 'yes'}", "first: 'xray'"),
        (PLAIN.replace("10", "'10'"), "num_draws must be a whole number"),
        (PLAIN.replace("10", "[10, 20]"), r"\[grid\]"),
        (PLAIN + "evidence = {xray = 'yes'}", "takes no evidence"),
        (PLAIN + "num_chains = 4", "num_chains would have no effect"),
        (PLAIN + "total_draws = 4", "not both"),
        (PLAIN + "seeds = [-1]", "A seed must be"),
        (PLAIN + "seeds = {space = ['orbit']}", "set seed_words"),
        (PLANTED + "seed_words = {space = ['orbit']}", "none of the seed words"),
        (PLANTED + "seed_words = {space = 'orbit'}", "seed_words.space must be a list"),
        ('method = "learn_structure"', "set cases or model"),
        ('method = "learn_structure"\ncases = "no.csv"', "no file"),
        ('method = "learn_structure"\nmodel = "asia"', "needs the setting num_cases"),
        ('method = "predict"\nmodel = "asia"\nnum_cases = 9\ntarget = "lungs"', "first: 'lung'"),
        (PLAIN + "seeds = []", "at least one"),
        (PLAIN + "[grid]\nnum_draws = [1]", "both above"),
        (PLAIN + "[grid]\nseeds = [1]", "belongs above"),
        (PLAIN + "[grid]\ndevices = 2", "must be a list"),
        (PLAIN + f"seeds = {[*range(200)]}\n[grid]\ndevices = {[*range(1, 60)]}", "10,000"),
        (PLAIN + "title =\xa0'a'\n", r"line 4.*title =\\xa0"),
        (PLAIN + "title = ", "Invalid value"),
        (PLAIN + "a = " + "[" * 5000, "recursion"),
        (PLAIN + "score = 'no'", "score must be true or false, not 'no'"),
        (PLAIN + "title = 3", "title must be text in quotes"),
        (PLAIN + "evidence = 'xray'", "evidence must be a table"),
        (PLAIN.replace('"asia"', "{}"), "model must be text"),
        (PLAIN.replace('"forward"', "{}"), "not a valid method"),
        (PLAIN.replace("10", "9" * 5000), "digits"),
        (PLAIN.replace("num_draws = 10", ""), "needs the setting num_draws"),
        ("", "No method"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_before_anything_runs(config, tmp_path, text, cause):
    with pytest.raises(js.FileError, match=rf"trial\.toml: .*{cause}"):
        next(experiments.run(config(text), tmp_path / "out"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*-gpu.toml")), ids=lambda p: p.stem)
def test_a_gpu_config_is_its_quick_one_in_another_size(path):
    large, quick = map(read_experiment, (path, path.with_stem(path.stem.removesuffix("-gpu"))))
    assert (large.title, large.axes, large.plots) == (quick.title, quick.axes, quick.plots)
    assert {(*c.settings,) for c in large.cells} == {(*c.settings,) for c in quick.cells}


@pytest.mark.parametrize("method", METHODS.values())
def test_each_setting_of_a_method_is_an_argument_with_the_same_default(method):
    """If this fails, an argument was renamed: give its field a `serialization_alias`."""
    parameters = inspect.signature(operator.attrgetter(method.calls)(js)).parameters
    for name, field in method.model_fields.items():
        if not field.exclude:
            default = parameters[field.serialization_alias or name].default
            assert field.is_required() or field.default in (None, default)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            'model = "random_dag"\nnum_variables = 5\nnum_parents = 3\nnum_states = 3\nwindow = 4',
            lambda key: js.random_dag(key, 5, num_parents=3, num_states=3, window=4),
        ),
        (
            'model = "potts_grid"\nshape = [3, 4]\nnum_states = 3\ncoupling = -1\nfield = 2\n'
            "disorder = 0.5\nperiodic = false",
            lambda key: js.potts_grid((3, 4), 3, -1, 2, disorder=0.5, periodic=False, key=key),
        ),
    ],
    ids=["dag", "grid"],
)
def test_a_generated_input_is_the_librarys(config, text, expected):
    path = config(f'method = "gibbs"\nnum_draws = 1\ninput_seed = 7\n{text}')
    (cell,) = read_experiment(path).cells
    np.testing.assert_equal(cell.input.load(path.parent).arrays, expected(jax.random.key(7)).arrays)


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs" / "experiments.md").read_text()
    assert [name for name in SETTINGS if f"`{name}`" not in manual] == []
