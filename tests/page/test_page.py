"""What a reader of `cer inspect --html` sees and does."""

import json
import re
import shutil
from pathlib import Path

from conftest import Desk
from playwright.sync_api import Locator, Page, expect

ROOT = Path(__file__).parents[2]
LOLA = ROOT / "models/lola-mnist/lola.cer"
IRS = ["tensor", "ckks", "poly", "limb", "plan", "cuda"]
LAYERS = """input x: secret[3, 12] in -1 .. 1
let y = x
for i in 0 .. 3 {
    y = assume(y @ mapped("absent.json", "w{i}", [12, 12], [-0.1, 0.1]), -1, 1)
    y = y * y - 0.5
}
output result = y within 0.01 like x
"""


def tile(page: Page, label: str) -> Locator:
    return page.locator(".tile", has=page.get_by_text(label, exact=True)).locator(".value")


def press(page: Page, section: str, label: str) -> None:
    page.locator(section).get_by_role("button", name=label, exact=True).click()


def point(page: Page, section: str, across: float, down: float) -> None:
    """Moves the mouse to shares of a chart's width and height."""
    chart = page.locator(f"{section} .chart")
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    assert box
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=2)


def assert_sound(page: Page) -> None:
    """No figure is missing, and nothing sticks out of a wide or a narrow window."""
    shown = page.locator("main").evaluate("main => main.innerHTML")
    assert not re.findall(r".{0,40}(?:NaN|undefined|Infinity|\[object|>null<|>false<).{0,40}", shown)
    for width in [400, 1280]:
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_lola_has_every_section_with_the_figures_of_inspect(desk: Desk) -> None:
    desk.compile(LOLA, "--disable", "co-scheduling")
    report, page = desk.open(), desk.page
    launches = f"{report['counts']['launches']:,}"
    assert page.locator("#source .row code").all_text_contents() == LOLA.read_text().splitlines()
    expect(tile(page, "Launches")).to_have_text(launches)
    expect(page.locator(".promises tbody td").nth(3)).to_have_text("0.25")
    hidden = page.locator("#source .row", has_text="let hidden")
    expect(hidden.locator(".time")).to_have_text(re.compile(r"[\d.]+ ms"))
    expect(hidden.locator(".takes")).to_have_text("2")
    expect(hidden.locator(".error")).to_have_text(re.compile(r"\de-\d"))
    expect(page.locator("#levels .curve")).to_have_count(2)
    expect(page.locator("#timeline .fill")).to_have_count(3)

    # Each pass starts from what the one before it left.
    passes = [row.locator("td").all_text_contents() for row in page.locator(".launches tbody tr").all()]
    assert [row[1] for row in passes[1:]] == [row[2] for row in passes[:-1]]
    assert passes[-1][:3] == ["co-schedulingdisabled", launches, launches] and passes[0][2] != launches
    page.get_by_text("Each key", exact=True).click()
    keys = json.loads((desk.folder / "bundle/client.json").read_text())["keys"]
    expect(page.locator(".each tbody tr:visible")).to_have_count(len(keys))
    assert_sound(page)


def test_a_line_leads_to_its_rows_in_each_ir_and_back(desk: Desk) -> None:
    desk.compile(LOLA)
    desk.open()
    page, row = desk.page, desk.page.locator("#source .row", has_text="let hidden")
    row.click()
    for section in ["#levels", "#timeline", "#pool"]:
        expect(page.locator(f"{section} .chosen").first).to_be_attached()
    for ir, word in zip(IRS, ["matmul", "rotate", "ntt", "launch", "launch k", "__global__"]):
        press(page, "#selection", ir)
        expect(page.locator(".listing")).to_be_in_viewport()
        expect(page.locator(".listing")).to_contain_text(word)
        assert set(page.locator(".origin > .where").all_text_contents()) == {"lola.cer:9"}

    page.keyboard.press("Escape")
    expect(page.locator("#selection")).to_be_hidden()
    press(page, "#listings", "ckks")
    page.locator(".listing").get_by_role("button", name="lola.cer:8").first.click()
    expect(page.locator("#source .selected")).to_contain_text("let maps")
    expect(page.locator("#source .selected")).to_be_in_viewport()


def test_bootstraps_are_marked_and_the_charts_zoom(desk: Desk) -> None:
    desk.compile(ROOT / "examples/10-any-depth.cer")
    count, page = desk.open()["counts"]["bootstraps"], desk.page
    assert count > 3
    expect(page.locator("#levels .marker")).to_have_count(count)
    expect(page.locator("#source .row", has_text="    y = y * y").locator(".boots")).to_have_text(f"{count}")
    point(page, "#levels", 0.5, 0.3)
    expect(page.locator("#tip")).to_contain_text(re.compile(r"step = \d+.*Level\d+.*bits"))

    point(page, "#levels", 0.3, 0.3)
    page.mouse.down()
    point(page, "#levels", 0.6, 0.3)
    page.mouse.up()
    assert 0 < page.locator("#levels .marker").count() < count
    press(page, "#levels", "All")
    expect(page.locator("#levels .marker")).to_have_count(count)

    # The timeline and the pool share their axis.
    before = page.locator("#pool .memory.fill").get_attribute("d")
    press(page, "#timeline", "Zoom in")
    assert page.locator("#pool .memory.fill").get_attribute("d") != before
    expect(page.locator("#timeline .name", has_text="bootstrap").first).to_be_visible()
    point(page, "#pool", 0.5, 0.5)
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#selection")).to_contain_text("y = y * y / 4 + x / 2")

    page.keyboard.press("Escape")
    press(page, "#listings", "ckks")
    page.get_by_label("Go to a function").select_option(index=page.locator(".listing .start").count())
    expect(page.locator(".listing .start", has_text="fn main")).to_be_in_viewport()
    assert_sound(page)


def test_four_devices_have_a_lane_and_a_pool_each(desk: Desk) -> None:
    desk.compile(LOLA, "--gpus", "4")
    report, page = desk.open(), desk.page
    expect(page.locator("#timeline .fill.collective")).to_have_count(4)
    expect(page.locator("#pool .limit")).to_have_count(4)
    launches = [f"{device['counts']['launches']:,}" for device in report["devices"]]
    expect(page.locator(".devices tbody td:nth-child(4)")).to_have_text(launches)
    point(page, "#timeline", 0.5, 0.85)
    expect(page.locator("#tip")).to_contain_text(re.compile(r"Device3.*collectives\d+%"))
    assert_sound(page)


def test_names_and_source_stay_text(desk: Desk) -> None:
    markup = "<img src=x onerror=console.log(1)>&amp;'"
    lines = [
        f"# </script><script>console.log(2)</script> <!-- <script> {markup} /* figures */ /* script */",
        f'use "{markup}.cer"',
        "input größe: secret[2] in 0 .. 1",
        f'output __proto__ = constructor(größe, "{markup}")  # </style></code> \\u003c ${{x}}',
    ]
    (desk.folder / f"{markup}.cer").write_text(f"fn constructor(x, name) {{ return x * x }}  # {markup}\n")
    (desk.folder / f"<b>{markup}.cer").write_text("\n".join(lines))
    machine = json.loads((ROOT / "compiler/machines/cpu.json").read_text()) | {"name": markup}
    (desk.folder / "machine.json").write_text(json.dumps(machine))
    desk.compile(Path(f"<b>{markup}.cer"), "--machine", "machine.json")
    desk.open()
    page = desk.page
    assert page.locator("#source .row code").all_text_contents()[:4] == lines
    expect(page.locator("h1")).to_have_text(f"<b>{markup}.cer")
    expect(page.locator(".tile").first).to_contain_text(markup)
    expect(page.locator(".promises code")).to_have_text("__proto__")
    page.locator("#source .row", has_text="fn constructor").click()
    point(page, "#timeline", 0.5, 0.1)
    expect(page.locator("#tip")).to_contain_text(f"{markup}.cer:1")
    for ir in IRS:
        press(page, "#listings", ir)
        assert (page.locator("img, b").count(), page.locator("script").count()) == (0, 2)


def test_a_bundle_without_its_account_still_has_a_page(desk: Desk) -> None:
    desk.compile(LOLA)
    (desk.folder / "bundle/account.json.gz").unlink()
    desk.open()
    expect(desk.page.locator(".warning")).to_contain_text("no account.json.gz")
    expect(desk.page.locator("#listings .tabs button")).to_have_text(["plan", "cuda"])
    point(desk.page, "#timeline", 0.5, 0.5)
    expect(desk.page.locator("#tip")).to_contain_text("transforms")
    assert_sound(desk.page)


def test_a_frozen_bundle_has_its_whole_page(desk: Desk) -> None:
    frozen = ROOT / "tests/frozen/1"
    shutil.copytree(frozen / "accounted", desk.folder / "bundle")
    desk.open()
    lines = (frozen / "program.cer").read_text().splitlines()
    assert desk.page.locator("#source .row code").all_text_contents() == lines
    expect(desk.page.locator("#listings .tabs button")).to_have_text(IRS)
    assert_sound(desk.page)


def test_a_nominal_plan_of_several_passes_needs_no_weights_and_shows_no_error(desk: Desk) -> None:
    desk.compile(LAYERS, "--nominal-bits", "16", "--insecure-test-ring")
    assert desk.open()["counts"]["passes"] == 3
    expect(desk.page.locator("#summary")).to_contain_text(re.compile("No error is predicted.*3 passes"))
    assert set(desk.page.locator(".costed .error").all_text_contents()) == {""}
    expect(desk.page.locator(".promises, .curve.precision")).to_have_count(0)
    assert_sound(desk.page)


def test_a_program_that_does_nothing_has_a_page(desk: Desk) -> None:
    desk.compile("input x: secret[2] in 0 .. 1\noutput y = x")
    desk.open()
    expect(tile(desk.page, "Key switches")).to_have_text("0")
    assert_sound(desk.page)


def test_a_long_source_leads_with_its_costliest_lines(desk: Desk) -> None:
    sums = [f"y = y + x * {at + 2}" for at in range(300)]
    desk.compile("\n".join(["input x: secret[64] in 0 .. 1", "let y = x", *sums, "output z = sum(y * y) within 1e4"]))
    desk.open()
    leader = desk.page.locator(".costliest .costed").first
    expect(leader.locator(".where")).to_have_text("program.cer:303")
    leader.click()
    press(desk.page, "#selection", "source")
    expect(desk.page.locator(".file .selected")).to_be_in_viewport()
