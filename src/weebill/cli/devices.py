"""weebill devices"""

import weebill
from weebill.cli import options, output
from weebill.support.formatting import size_text


def devices(as_json: options.Json = False) -> None:
    """List the Vulkan devices that --backend can name.

    \b
    Example:
      weebill devices
      weebill bench yolov8n.onnx --backend vulkan:0
    """
    found = weebill.devices()
    if as_json:
        output.as_json({"devices": [device._asdict() for device in found]})
        return
    halves = ("no", "storage", "storage and arithmetic")
    rows = [
        (d.backend, d.name, d.kind, size_text(d.memory_bytes), halves[d.float16_storage + d.float16_arithmetic])
        for d in found
    ]
    output.table(["--backend", "name", "kind", ">memory", "float16"], rows)
