"""The pages in a real browser."""

import base64
import re

import numpy as np
import pytest
from ct_files import SHIFT_HU, hu_of

Keys = pytest.importorskip("selenium.webdriver").Keys
METAL_RGB, UNCERTAIN_RGB = (255, 40, 40), (255, 214, 0)
AXIAL = "#views .axial .panel"


def read(browser, line="#at-crosshair"):
    """HU before and after, and the image's number, the row and the column."""
    found = re.search(r"(\S+) HU before, (\S+) HU after.* (\d+), row (\d+), column (\d+)", browser.text(line))
    return np.float32(found[1]), np.float32(found[2]), tuple(map(int, found.groups()[2:]))


def image_number(browser):
    return int(browser.text("#status").split()[1])


def hair(browser, view="axial"):
    """Where the crosshair is in a panel."""
    browser.settle()
    script = "return ['--x', '--y'].map((name) => parseFloat(arguments[0].style.getPropertyValue(name)))"
    return np.array(browser.run(script, browser.find(f"#views .{view} .panel")))


def holds(pixels, colour):
    return (pixels == colour).all(-1)


def test_it_opens_on_the_implant_and_fits_a_small_screen(browser):
    browser.open("SUPINE")
    assert "2976 HU before, 2976 HU after, metal · image 95, row 20, column 24" in browser.text("#at-crosshair")
    assert "x, y, z = 0.75, 0.75, -4.50 mm" in browser.text("#at-crosshair")
    assert browser.find("#at-pointer").rect["y"] + browser.find("#at-pointer").rect["height"] <= 600
    assert browser.run("return document.documentElement.scrollWidth <= innerWidth")
    for view in ("axial", "coronal", "sagittal"):
        pixels = browser.pixels(f"#views .{view} canvas")
        rows, columns = np.nonzero(holds(pixels, METAL_RGB))
        assert columns.mean() == pytest.approx(hair(browser, view)[0], abs=2)
        assert rows.min() < hair(browser, view)[1] < rows.max()
    # The implant is five pixels of 1.5 mm wide, and its outline lies around it.
    scale = browser.find(f"{AXIAL} .scale")
    width = np.ptp(np.nonzero(holds(browser.pixels(f"{AXIAL} canvas"), METAL_RGB))[1]) - 1
    assert width / scale.rect["width"] * float(scale.text.split()[0]) == pytest.approx(7.5, abs=0.3)


def test_back_shows_each_patient_under_their_own_name(browser, folder):
    browser.driver.get(folder.overview.as_uri())
    browser.find("a[href*=SUPINE]").click()
    browser.find("[data-window='400,1800']").click()
    browser.driver.back()
    browser.find("a[href*=WIDE]").click()
    assert (browser.text("h1").endswith("ID WIDE"), image_number(browser)) == (True, 1)
    browser.open("SUPINE")
    first = browser.pixels(f"{AXIAL} canvas")
    browser.find("#level").send_keys("0", Keys.ENTER, Keys.RIGHT)
    left = browser.pixels(f"{AXIAL} canvas")
    browser.open("WIDE")
    browser.driver.back()
    assert browser.text("h1") == "Doe, Jane · ID SUPINE"
    # A browser may bring the page back as it was left, or load it again. The controls must agree in either case.
    picture, number = {"40": (first, 95), "400": (left, 94)}[browser.find("#level").get_property("value")]
    np.testing.assert_array_equal(browser.pixels(f"{AXIAL} canvas"), picture)
    assert (image_number(browser), browser.find("#slice").get_property("value")) == (number, str(99 - number))


def test_the_arrow_keys_step_one_slice_after_each_control(browser):
    browser.open("SUPINE")
    controls = browser.driver.find_elements("css selector", "#viewer :is(button, input):not(#print), [data-voxel]")
    assert len(controls) > 18
    browser.run(
        "window.steps = []; addEventListener('keydown', ({ key }) => /Arrow/.test(key) && steps.push([]), true);"
        "for (const type of ['keydown', 'keyup']) addEventListener(type, ({ key }) => /Arrow/.test(key) &&"
        "steps.at(-1).push(viewer.state.voxel.z), type === 'keydown')"
    )
    for control in controls:
        # Enter presses a button, and ends the typing in a field.
        control.send_keys(Keys.ENTER, Keys.RIGHT, Keys.DOWN)
    assert [after - before for before, after in browser.run("return steps")] == [1, -1] * len(controls)


def test_the_readout_follows_a_step_under_a_still_pointer(browser, folder):
    browser.open("SUPINE")
    browser.actions().move_to_element_with_offset(browser.find(AXIAL), -55, 45).click().perform()
    for number in (95, 94, 93):
        before, after, (shown, row, column) = read(browser, "#at-pointer")
        assert (shown, before, after) == (number, folder.hu[99 - number, row, column], before + SHIFT_HU)
        assert read(browser) == (before, after, (shown, row, column))
        browser.press(Keys.RIGHT)
    assert before > 500


def test_the_picture_shows_the_values_that_are_read_out(browser):
    browser.open("SUPINE")
    browser.actions().key_down(Keys.SHIFT).send_keys(Keys.LEFT * 6, Keys.UP * 2).key_up(Keys.SHIFT).perform()
    before, after, place = read(browser)
    assert place == (95, 18, 18)
    for view in ("axial", "coronal", "sagittal"):
        x, y = hair(browser, view).astype(int)
        greys = [browser.pixels(f"#views .{view} .panel:nth-child({at}) canvas")[y, x, 0] for at in (1, 2)]
        assert greys == pytest.approx([255 * (hu + 160) / 400 for hu in (before, after)], abs=0.51)
    browser.find("[data-toggle=difference]").click()
    x, y = hair(browser).astype(int)
    assert browser.pixels(f"{AXIAL}:last-child canvas")[y, x, 0] == 255 * SHIFT_HU // 200


def test_fractions_of_a_hu_are_read_out_exactly(browser, folder):
    browser.open("FINE")
    browser.press(Keys.RIGHT * 2)
    before, after, (number, row, column) = read(browser)
    root = folder.overview.parents[1]
    stored = [hu_of(path)[number - 1, row, column] for path in (root / "in/e", *root.glob("out/FINE*"))]
    assert [before, after] == stored
    assert after % 1


def test_a_reduced_picture_gives_no_value(browser):
    browser.open("WIDE")
    browser.press(Keys.RIGHT * 8)
    assert re.search(r"\d HU before.* image 9,", browser.text("#at-crosshair"))
    browser.press(Keys.RIGHT)
    assert "reduced size, so no value is read out · image 10," in browser.text("#at-crosshair")


def test_each_frame_of_a_held_key_shows_a_new_slice(browser):
    browser.open("SUPINE")
    frames = browser.driver.execute_async_script(
        """(async () => {
          const frames = [];
          for (let repeat = 0; repeat < 6; repeat++) {
            document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowUp", repeat: true, bubbles: true }));
            await new Promise(requestAnimationFrame);
            frames.push([byId("status").innerText, document.querySelector("canvas").toDataURL()]);
          }
          return frames;
        })().then(arguments[0])"""
    )
    assert [int(status.split()[1]) for status, _ in frames] == [94, 93, 92, 91, 90, 89]
    assert len({picture for _, picture in frames}) == 6


def test_the_picture_follows_a_drag_before_the_button_is_released(browser):
    browser.open("SUPINE")
    browser.press("++")

    def implant():
        return np.argwhere(holds(browser.pixels(f"{AXIAL} canvas"), METAL_RGB)).mean(0)[::-1]

    start, place = implant(), read(browser)
    browser.actions().click_and_hold(browser.find(AXIAL)).move_by_offset(40, -25).perform()
    moved = implant() - start
    browser.actions().release().perform()
    assert moved == pytest.approx([40, -25], abs=1)
    assert read(browser) == place


def test_the_wheel_steps_through_the_view_under_it(browser):
    from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

    browser.open("SUPINE")
    for view, place in (("axial", (94, 20, 24)), ("coronal", (94, 21, 24)), ("sagittal", (94, 21, 25))):
        origin = ScrollOrigin.from_element(browser.find(f"#views .{view} .panel"))
        browser.actions().scroll_from_origin(origin, 0, -100).perform()
        assert read(browser)[2] == place


def test_fingers_tap_and_pinch(browser):
    browser.open("SUPINE")
    box = browser.find(AXIAL).rect

    def touch(kind, *offsets):
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        points = [{"x": x + offset, "y": y, "id": at} for at, offset in enumerate(offsets)]
        browser.command("Input.dispatchTouchEvent", type=kind, touchPoints=points)

    touch("touchStart", -50)
    touch("touchEnd")
    assert read(browser)[2][2] == int(24 - 50 / box["width"] * 48)
    for kind, *offsets in (("touchStart", -30, 30), ("touchMove", -60, 60), ("touchEnd",)):
        touch(kind, *offsets)
    browser.settle()
    assert browser.run("return viewer.state.zoom") == pytest.approx(2, rel=0.05)


def test_the_sides_are_the_same_however_a_series_is_stored(browser):
    def through_the_bone(patient):
        browser.open(patient)
        return browser.run(
            """viewer.change({ uncertain: false, voxel: { x: 16, y: 26, z: 5 } });
            viewer.draw();
            const first = "#views .panel:first-child";
            return [
              all(`${first} .side`).map((one) => one.innerText).join(" "),
              all(`${first} canvas`).map((one) => one.toDataURL()),
            ]"""
        )

    supine = through_the_bone("SUPINE")
    assert supine[0] == "R L A P R L H F A P H F"
    # The bone is on the right, at the back and towards the head.
    for view, signs in (("axial", [1, -1]), ("coronal", [-1, -1]), ("sagittal", [-1, 1])):
        pixels = browser.pixels(f"#views .{view} canvas")
        bone = np.argwhere(holds(pixels, (255, 255, 255))).mean(0) - np.array(pixels.shape[:2]) / 2
        assert np.sign(bone).tolist() == signs
    assert [through_the_bone(patient) == supine for patient in ("PRONE", "TURNED", "RAS")] == [True] * 3


def test_a_tilted_gantry_shears_the_sagittal_view(browser):
    browser.open("TILTED")
    start, scale = hair(browser, "sagittal"), browser.find("#views .sagittal .scale")
    browser.press(Keys.RIGHT * 4)
    moved_mm = (hair(browser, "sagittal") - start) / scale.rect["width"] * float(scale.text.split()[0])
    assert moved_mm == pytest.approx([-12 * 0.5, -12 * 0.866], abs=0.2)
    assert (browser.text(f"{AXIAL} .top"), "tilted by 30 degrees" in browser.text("#checks")) == ("AH", True)


def test_the_uncertain_region_is_drawn_where_it_is(browser):
    browser.open("SUPINE")
    after = browser.pixels(f"{AXIAL}:last-child canvas")
    region = np.argwhere(holds(after, UNCERTAIN_RGB))
    voxels = (np.array([region.min(0), region.max(0)]) - hair(browser)[::-1]) / after.shape[1] * 48 + [20.5, 24.5]
    assert voxels.round().tolist() == [[10, 28], [14, 34]]
    browser.find("[data-toggle=uncertain]").click()
    assert not holds(browser.pixels(f"{AXIAL}:last-child canvas"), UNCERTAIN_RGB).any()


def test_the_printed_record(browser):
    browser.open("SUPINE")
    printed = base64.b64decode(browser.command("Page.printToPDF", paperWidth=8.27, paperHeight=11.69)["data"])
    assert 2 <= len(re.findall(rb"/Type /Page\b", printed)) <= 3
    assert len(re.findall(rb"/Subtype /Image", printed)) >= 8
    browser.command("Emulation.setEmulatedMedia", media="print")
    # The width of A4 within its margins.
    browser.run("document.body.style.width = '182mm'")
    try:
        text = browser.text("body")
        colours, widest, key_picture = browser.run(
            """const shown = all("body *").filter((one) => one.checkVisibility() && !one.closest(".panel"));
            return [
              [...new Set(shown.map((one) => getComputedStyle(one).color))],
              Math.max(...shown.map((one) => one.getBoundingClientRect().right)) / document.body.offsetWidth,
              all("#keys canvas")[0].checkVisibility(),
            ]"""
        )
    finally:
        browser.command("Emulation.setEmulatedMedia", media="")
    assert (colours, widest <= 1.001, key_picture) == (["rgb(0, 0, 0)"], True, True)
    for words in ("Doe, Jane", "born 1950-02-03", "unet, markeras", "ab" * 32, "Metal_1: image 95", "Signature"):
        assert words in text
    assert "Soft tissue" not in text
    assert holds(browser.pixels("#keys canvas"), METAL_RGB).any()


def test_header_text_is_shown_as_text(browser, folder):
    browser.open("../A")
    assert folder.hostile in browser.text("header p")
    assert browser.text("h1").startswith("</script><img src")
    assert all(words in browser.text("#checks") for words in ("between -3 and 3 mm", "No metal was found"))


def test_a_series_of_release_0_2_0_is_viewable(browser, folder):
    browser.open("OLD")
    assert read(browser) == (2976, 2976, (94, 16, 16))
    browser.actions().move_to_element_with_offset(browser.find(AXIAL), 55, -55).click().perform()
    before, after, (_, row, column) = read(browser)
    assert (before, after) == (700, hu_of(*folder.overview.parent.glob("OLD*"))[1, row, column])
    assert browser.text(f"{AXIAL} .left") == "R"
