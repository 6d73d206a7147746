"""weebill demo"""

from weebill import demo as bundled
from weebill.cli import options, output
from weebill.support.formatting import size_text


def demo(as_json: options.Json = False) -> None:
    """Compile and run the bundled classifier, with no download.

    \b
    Example:
      weebill demo
    """
    with output.working("Compiling and classifying"):
        result = bundled.run()
    if as_json:
        output.as_json(result)
        return
    output.line(f"Compiled {bundled.MODEL.name}, a classifier of 28x28 photos of clothes.", "bold")
    rows = [(row.label, row.predicted, f"{row.probability:.1%}") for row in result.predictions]
    output.table(["label", "predicted", ">probability"], rows, "The first test images")
    rows = [
        (result.instruction_set, f"{result.accuracy:.1%}", f"{result.median_ms:.3f}"),
        ("plain C", f"{result.plain_accuracy:.1%}", f"{result.plain_median_ms:.3f}"),
    ]
    output.table(["kernels", ">accuracy", ">ms an image"], rows, f"All {result.images} test images, on one thread")
    output.line()
    output.facts(
        ("speed", f"{result.plain_median_ms / result.median_ms:.1f} times that of the plain kernels"),
        ("RAM", f"{size_text(result.arena_bytes or 0)} of arena; the weights are read in place from the file"),
        ("file", size_text(result.file_bytes)),
    )
    output.line()
    output.line("Next, with a model of your own: weebill inspect model.onnx")
