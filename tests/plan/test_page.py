"""The page of `plan --html`, as a real browser lays it out."""

import json
import os
import re
import shutil
import subprocess
from html import escape, unescape
from itertools import combinations

import pytest
from plan.recordings import Recorder, card_of, plan_for, training

from trainmend.memory.recording import Coverage
from trainmend.render.forecast import as_html
from trainmend.sizes import GIB, MIB

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1200,900"
)
MARKUP = "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">" + "x" * 200

# The page's own policy forbids scripts, so it is measured from outside, in a frame of the width to be tried.
MEASURE = """
function measure(frame) {
  const page = frame.contentDocument, view = frame.contentWindow;
  const all = selector => [...page.querySelectorAll(selector)];
  const box = element => ({...element.getBoundingClientRect().toJSON(), text: element.textContent});
  const boxes = selector => all(selector).filter(element => element.getClientRects().length).map(box);
  const [plot] = boxes("svg"), [peak] = boxes(".peak"), column = {};
  const areas = all("path[fill]").reverse(), svg = all("svg")[0];
  for (let y = plot.top + 0.5; y < plot.bottom; y++) {
    const point = new DOMPoint(peak.x + peak.width / 2, y).matrixTransform(svg.getScreenCTM().inverse());
    const kind = areas.find(area => area.isPointInFill(point))?.getAttribute("class");
    if (kind) column[kind] = (column[kind] ?? 0) + 1;
  }
  const probe = page.createElement("script");
  probe.textContent = "document.title = 'ran'";
  page.body.append(probe);
  return {
    plot, peak, column, stack: boxes("path.other")[0], limit: boxes("path.limit")[0] ?? null,
    reserved: boxes("path.reserved")[0], ticks: boxes(".tick"), flags: boxes(".flag"),
    phases: boxes(".phases span"), names: all(".phases b").filter(name => name.getClientRects().length)
      .map(name => [box(name), box(name.parentElement)]),
    width: page.documentElement.scrollWidth, text: page.body.innerText, title: page.title,
    ink: view.getComputedStyle(page.body).color, images: page.images.length,
    loaded: view.performance.getEntriesByType("resource").length,
  };
}
onload = () => {
  const results = Object.fromEntries([...document.querySelectorAll("iframe")].map(f => [f.id, measure(f)]));
  document.body.textContent = JSON.stringify(results);
};
"""


def one_spike():
    job = Recorder(coverage=Coverage(steps=2, ending="enough"))
    job.take(GIB, "parameters")
    job.begin("forward", 0)
    for index in range(3000):
        job.give(job.take(2 * GIB if index == 1234 else MIB))
    return job.recording


@pytest.fixture(scope="module")
def plans():
    job = training(layers=8, sample=8 * MIB)
    marked_up = training(layers=2, coverage=Coverage(steps=3, ending="failed", reason=MARKUP))
    for block in marked_up.blocks:
        block.module = MARKUP
    return {
        "over": plan_for(job, card_of(2.5)),
        "just-over": plan_for(job, card_of(3.5), language="zh"),
        "just-under": plan_for(job, card_of(3.8)),
        "far-under": plan_for(job, card_of(80)),
        "leak": plan_for(training(layers=4, leak=64 * MIB), card_of(4)),
        "spike": plan_for(one_spike(), card_of(8)),
        "markup": plan_for(marked_up, card_of(8)),
    }


@pytest.fixture(scope="module")
def seen(plans, tmp_path_factory):
    if not BROWSER:
        pytest.skip("needs Chromium or Chrome on PATH")
    folder = tmp_path_factory.mktemp("browser")
    frames = [
        f'<iframe id="{name} {view}" style="width:{width}px;height:3000px;color-scheme:{scheme}" '
        f'srcdoc="{escape(as_html(plan))}"></iframe>'
        for name, plan in plans.items()
        for view, width, scheme in (("desk", 1000, "light"), ("phone", 360, "dark"))
    ]
    harness = folder / "harness.html"
    harness.write_text(
        f"<!DOCTYPE html><script>{MEASURE}</script><body>{''.join(frames)}", encoding="utf-8-sig"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [BROWSER, *FLAGS.split(), *as_root, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    result = subprocess.run([*command, harness.as_uri()], capture_output=True, encoding="utf-8", timeout=120)
    body = re.search(r"<body>(\{.*\})</body>", result.stdout, re.DOTALL)
    assert body, result.stderr
    return json.loads(unescape(body[1]))


def middle(box):
    return (box["top"] + box["bottom"]) / 2


def pixels_per_byte(page):
    """The scale that a reader would take from the axis."""
    number, unit = page["ticks"][-1]["text"].split()
    return (page["plot"]["bottom"] - middle(page["ticks"][-1])) / (
        float(number) * {"GiB": GIB, "MiB": MIB}[unit]
    )


def overlap(one, other):
    return all(
        one[low] < other[high] and other[low] < one[high]
        for low, high in (("left", "right"), ("top", "bottom"))
    )


@pytest.mark.parametrize("view", ["desk", "phone"])
@pytest.mark.parametrize("name", ["over", "just-under", "leak", "spike"])
def test_the_drawing_is_to_the_scale_of_its_axis(plans, seen, name, view):
    plan, page = plans[name], seen[f"{name} {view}"]
    scale, floor = pixels_per_byte(page), page["plot"]["bottom"]
    for height, size in (
        (page["stack"]["top"], plan.peak_allocated),
        (middle(page["peak"]), plan.peak_allocated),
        (page["reserved"]["top"], plan.peak_reserved),
        (middle(page["limit"]), plan.capacity - plan.context),
    ):
        assert floor - height == pytest.approx(size * scale, abs=2)
    for kind, size in plan.breakdown.items():
        assert page["column"].get(kind, 0) == pytest.approx(size * scale, abs=2), kind


def test_the_peak_stands_over_its_phase(plans, seen):
    page = seen["over desk"]
    assert [phase["text"] for phase in page["phases"]] == ["forward", "backward", "update"]
    backward = page["phases"][1]
    assert plans["over"].phase == "backward"
    assert backward["left"] < page["peak"]["x"] + page["peak"]["width"] / 2 < backward["right"]
    assert page["phases"][0]["left"] == pytest.approx(page["plot"]["left"], abs=1)
    assert page["phases"][-1]["right"] == pytest.approx(page["plot"]["right"], abs=1)


def test_a_leak_is_drawn_over_every_step(seen):
    assert [phase["text"] for phase in seen["leak desk"]["phases"]].count("update") == 3


def test_a_distant_limit_does_not_flatten_the_drawing(seen):
    page = seen["far-under desk"]
    assert page["limit"] is None
    assert page["stack"]["height"] > page["plot"]["height"] * 0.7
    assert "limit 79.5 GiB" in page["flags"][1]["text"]


def test_no_label_is_cut_off_or_covered(seen):
    for name, page in seen.items():
        width = 360 if name.endswith("phone") else 1000
        assert page["width"] <= width, name
        labels = page["ticks"] + page["flags"]
        assert all(
            label["left"] >= 0 and label["right"] <= width and label["height"] > 12 for label in labels
        ), name
        assert not any(overlap(*pair) for pair in combinations(labels, 2)), name
        assert all(word["width"] <= room["width"] for word, room in page["names"]), name


def test_the_page_holds_the_answer_in_light_and_in_dark(plans, seen):
    assert plans["just-over"].summary in seen["just-over phone"]["text"]
    assert "Net.layers.*.linear" in seen["over desk"]["text"]
    assert (seen["over desk"]["ink"], seen["over phone"]["ink"]) == ("rgb(0, 0, 0)", "rgb(255, 255, 255)")


def test_nothing_loads_or_runs_and_the_users_text_stays_text(seen):
    assert MARKUP in seen["markup desk"]["text"]
    for page in seen.values():
        assert (page["loaded"], page["images"]) == (0, 0)
        assert page["title"] != "ran"


def test_a_long_step_makes_a_small_page(plans):
    assert len(as_html(plans["spike"])) < 40_000
