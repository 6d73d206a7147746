"""weebill eval"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weebill.cli import options, output
from weebill.execution.choice import executor_for
from weebill.native.model import is_compiled
from weebill.support.errors import Error
from weebill.support.files import plan_outputs


def eval(
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="A .wb, .onnx, .tflite, .param or .wbt file, or two to compare.")
    ],
    data: Annotated[
        Path, Option(metavar="DIR|FILE", help="Class folders, a YOLO folder or its data.yaml, or COCO's JSON.")
    ],
    split: Annotated[
        str | None, Option(metavar="NAME", help="Such as test. The default is that of validation.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Use N samples, spread over the set.")] = None,
    classes: Annotated[bool, Option("--classes", help="Show every class, and not only the worst.")] = False,
    html: options.Html = None,
    threads: options.Threads = None,
    network: options.Network = None,
    *,
    compiling: options.Compiling,
    image: options.ImageFlags,
    where: options.ExecutorFlags,
    as_json: options.Json = False,
) -> None:
    """Measure the accuracy on a labelled set: top-1 and top-5, mAP, mIoU or the character error rate.

    The compiler's options apply to the source models, since a .wb file has its own.

    \b
    Examples:
      weebill eval yolov8n.onnx --data data.yaml --preprocess yolo --postprocess yolo
      weebill eval resnet18.onnx int8.onnx --data imagenet/val --preprocess imagenet
      weebill eval model.wb --data annotations/instances_val.json --on ssh://pi@raspberrypi
    """
    from weebill.analysis.evaluation.driver import Evaluator
    from weebill.analysis.evaluation.report import classes_table, figures_table, headline

    plan_outputs(html)
    keywords = compiling.keywords()
    if all(map(is_compiled, models)):
        unused = {name: value for name, value in keywords.items() if name != "labels"}
        options.refuse_for_compiled(models[0], unused, plans_memory=where.is_firmware)
    open_model = executor_for(where, threads, progress=output.working)
    with output.working("Opening the models and the set"):
        evaluator = Evaluator(models, data, open_model, keywords | {"network": network}, split, limit, image)
    with output.progress_bar() as progress:
        report = evaluator.run(progress)
    if html:
        report.save_html(html)
    if as_json:
        output.as_json(report)
    else:
        output.line(headline(report), "bold")
        for note in report.notes:
            output.line(f"  {note}", "dim")
        output.titled_table(classes_table(report, classes))
        output.line()
        output.titled_table(figures_table(report))
        output.changed_files()
    if unreadable := len(report.models[0].unreadable):
        raise Error(f"{unreadable} of {report.samples} samples cannot be read, so the figures count them as missed")
