"""A size that the data decides has the device plan again in the middle of a run."""

import pytest
from support import vulkan
from support.onnx_models import assert_close
from support.speech_models import speech_feed, tiny_voice

import weebill


@pytest.mark.filterwarnings("error")
def test_the_steps_after_the_size_run_on_the_device(either):
    model = weebill.compile(tiny_voice())
    session, reference = vulkan.on_device(model, either), weebill.Session(model, 1)
    for pace in (1, 9, 2, 2):
        feed = speech_feed(pace=pace, noise=0.1)
        assert_close(session.run(feed).values(), reference.run(feed).values())
    convolutions = [step for step in session.steps() if step.multiply_adds]
    assert all(step.kernel.startswith("vulkan") for step in convolutions[-4:])
