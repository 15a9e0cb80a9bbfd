"""A method looks the same throughout, and a figure fits a paper as it is."""

from itertools import combinations
from pathlib import Path

import matplotlib.style
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.text import Text

from cl_orl.reporting.identity import identity
from cl_orl.reporting.plots import OF_A_SEQUENCE, SETTINGS
from cl_orl.reporting.result import Result, write_json
from tests.reporting.drawing import drawing, drawn, legend
from tests.reporting.synthetic import ending_at, noisy_scores
from tests.reporting.test_plots import keep, write_log

WITH_LEGENDS = ("average", "curves", "plasticity", "memory", "profile", "logs")
TWENTY = ["none", "joint", *(f"method{index}" for index in range(18))]
DICHROMATS = {  # Machado, Oliveira and Fernandes (2009), on linear RGB.
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def colours(figure):
    return {label: look[0] for label, look in legend(figure).items()}


def test_every_legend_and_line_follows_the_users_names_and_order(add):
    for replay in ("none", "orl", "ewc"):
        write_log(add(ending_at(50), replay), "actor_loss", "0,50,1\n")
    usual = colours(drawn("average"))
    expected = [("ER", usual["orl"]), ("Fine-tuning", usual["none"])]
    for name in WITH_LEGENDS:
        figure = drawn(name, rows="orl,none", rename="orl=ER,none=Fine-tuning")
        assert list(colours(figure).items()) == expected, name
        assert [(x.get_label(), x.get_color()) for x in figure.axes[0].lines] == expected, name
    titles = [panel.get_title() for panel in drawn("matrix", rename="orl=ER").axes[:3]]
    assert titles == ["none", "ewc", "ER"]


def test_a_method_keeps_its_look_whatever_its_rank_rivals_or_tuning(add):
    for dataset, scores in {
        "a": {"ewc": 9, "orl": 50},
        "b": {"agem": 1, "ewc": 70, "orl": 5},
    }.items():
        for replay, score in scores.items():
            add(ending_at(score), replay, dataset=dataset, config={"replay_alpha": score / 10})
    first, second, both = (legend(drawn("average", sequence)) for sequence in (0, 1, None))
    assert first == both == {name: second[name] for name in ("ewc", "orl")}
    assert first == legend(drawn("average", sequences="a"))


def test_sizes_share_a_colour_and_differ_in_dashes_and_marker_size(add):
    for size in (10, 100, 1000):
        add(ending_at(50), config={"memory": size})
    colour, marker, _, size, dashes = zip(*legend(drawn("average")).values(), strict=True)
    assert (len(set(colour)), len(set(marker)), len(set(map(str, dashes)))) == (1, 1, 3)
    assert size[0] < size[1] < size[2]


def test_twenty_methods_differ_without_colour_and_a_chosen_few_in_colour(add):
    for replay in TWENTY:
        add(ending_at(50), replay)
    looks = legend(drawn("plasticity")).values()
    assert len({(marker, fill == "white") for _, marker, fill, *_ in looks}) == 20
    assert len(set(colours(drawn("average", rows="method0,method8,method16")).values())) == 3


@pytest.mark.parametrize("vision", DICHROMATS)
def test_the_colour_blind_can_tell_ten_methods_apart(add, vision):
    for replay in TWENTY[:10]:
        add(ending_at(50), replay)
    rgb = np.array([to_rgb(colour) for colour in colours(drawn("average")).values()])
    linear = np.where(rgb < 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    seen = (linear @ np.transpose(DICHROMATS[vision])).clip(0, 1)
    xyz = seen @ [[0.4339, 0.2126, 0.0177], [0.3762, 0.7152, 0.1095], [0.1899, 0.0722, 0.8728]]
    roots = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    cielab = roots @ [[0, 500, 0], [116, -500, 200], [0, 0, -200]]
    assert min(np.linalg.norm(a - b) for a, b in combinations(cielab, 2)) > 12


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("methods", "tasks"),
    [(["none", "_a_method_whose_name_goes_on_" * 4], 2), (TWENTY, 50)],
    ids=["2 by 2", "20 by 50"],
)
def test_all_text_is_legible_inside_a_column_or_the_page(add, methods, tasks):
    stream = np.random.default_rng(0)
    for replay in methods:
        folder = add(noisy_scores(tasks, 0.9, stream), replay)
    write_log(folder, "actor_loss", "0,50,1\n0,100,2\n")
    keep(folder)
    for name in OF_A_SEQUENCE:
        figure, caption = drawing(name)
        with matplotlib.style.context(["default", SETTINGS]):
            figure.get_layout_engine().execute(figure)
            box = figure.get_tightbbox()
        width, height = figure.get_size_inches()
        texts = [text for text in figure.findobj(Text) if text.get_text()]
        words = " ".join(text.get_text() for text in texts).replace("\n", " ")
        assert width in ((3.25, 6.75) if name in ("curves", "matrix") else (3.25,)), name
        assert min(box.x0, box.y0, width - box.x1, height - box.y1, 8 - height) > -0.01, name
        assert min(text.get_fontsize() for text in texts) >= 7, name
        assert figure.get_suptitle() == ""
        assert "generated data" in words, name
        assert "on walks, generated data, 100 updates a task" in caption, name
        for entries in figure.legends:
            assert len(entries.texts) == (1 if name == "logs" else len(methods)), name
            assert not any(entries.get_window_extent().overlaps(x.bbox) for x in figure.axes), name


def test_a_legend_says_which_seeds_diverged(add):
    finished = Result.read(add(ending_at(50)) / "result.json")
    own = identity(finished.config, finished.provenance["datasets"], {}, {})
    (lost := Path("runs/lost")).mkdir()
    write_json(lost / "run.json", {"format": 1, "identity": own | {"seed": 1}})
    write_json(lost / "diverged.json", {"format": 1, "reason": "The loss is NaN."})
    for name in ("average", "memory"):
        assert list(legend(drawn(name))) == ["orl [seed 1 diverged]"]
