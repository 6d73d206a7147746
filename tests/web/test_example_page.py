"""The example page in headless Chromium, against Python's detections."""

import base64
import io
import shutil

import numpy as np
from PIL import Image
from support import vision_models, web
from support.browser import open_tab

import weebill

LABELS = [f"<img src=x onerror=alert({index})></bdi><b>&amp; 鳥" for index in range(vision_models.CLASSES)]
BOXES = """[...boxes.children].reverse().map((box) => {
  const [own, all] = [box, frame].map((each) => each.getBoundingClientRect()), scale = frame.width / all.width;
  const corners = [own.left - all.left, own.top - all.top, own.right - all.left, own.bottom - all.top];
  return [corners.map((place) => place * scale), box.textContent];
})"""


def says(tab, text):
    tab.wait_for(f"document.getElementById('status')?.textContent.includes({text!r})")


def check_boxes(tab, session):
    """Returns the picture that is shown."""
    url, boxes = tab.evaluate(f"[frame.toDataURL(), {BOXES}]")
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"))
    rows = session.run({"x0": shown})["detections"]
    texts = [f"{LABELS[int(label)]} {score:.0%}" for *_, score, label in rows]
    assert len(rows) > 1 and [text for _, text in boxes] == texts
    np.testing.assert_allclose([corners for corners, _ in boxes], rows[:, :4], atol=0.1)
    assert tab.evaluate("[...found.children].map((row) => row.firstChild.textContent)") == [
        x.rpartition(" ")[0] for x in texts
    ]
    assert tab.evaluate("document.querySelectorAll('img, b').length") == 0
    return shown


def test_it_draws_the_boxes_of_a_photo_and_of_a_camera(tmp_path):
    site = shutil.copytree(web.folder(), tmp_path / "site")
    postprocess = {"preset": "yolo", "max_boxes": 8}
    model = web.compiled(vision_models.yolov8(True), preprocess="yolo", postprocess=postprocess, labels=LABELS)
    model.save(site / "model.wb")
    web.compiled(vision_models.mirror(2)).save(tmp_path / "other.wb")
    (tmp_path / "notes.png").write_text("no picture")
    photo, session = vision_models.photo(200, 300), weebill.Session(model)
    Image.fromarray(photo).save(tmp_path / "phöto.png")
    Image.fromarray(vision_models.photo(240, 320, seed=1)).save(tmp_path / "camera.mjpeg", "JPEG")
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    camera.append(f"--use-file-for-fake-video-capture={tmp_path / 'camera.mjpeg'}")

    with web.served(site) as url, open_tab(f"{url}/example/", camera) as tab:
        says(tab, "The model is ready")
        tab.choose_file("#photo", tmp_path / "notes.png")
        says(tab, "The photo cannot be used")
        tab.choose_file("#model", tmp_path / "other.wb")
        says(tab, "this page needs a detector")
        tab.choose_file("#photo", tmp_path / "phöto.png")
        says(tab, "objects in")
        assert np.array_equal(check_boxes(tab, session), photo)

        tab.evaluate("camera.click()")
        tab.wait_for("frame.width !== 300")
        tab.evaluate("camera.click()")
        assert check_boxes(tab, session).shape == (240, 320, 3)

        on_the_page = "import('../weebill.mjs').then((m) => m.Session.load('../model.wb')).then((s) => s.labels)"
        assert tab.evaluate(on_the_page) == LABELS
