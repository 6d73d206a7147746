"""The quantizer's report, with pictures."""

from weebill.quantizer.report import Report
from weebill.support import pages


def page(report: Report, title: str) -> pages.Page:
    layers, precisions = report.layers, list(dict.fromkeys(layer.precision for layer in report.layers))
    figures = {"error of the worst output": f"{report.error:.2%}", "calibration samples": str(report.calibrated)}
    figures |= {f"layers in {name}": str(sum(layer.precision == name for layer in layers)) for name in precisions}
    series = {
        name: [100 * x.sensitivity if x.precision == name and x.sensitivity is not None else None for x in layers]
        for name in precisions
    }
    note = "The outputs' error if only this layer is rounded, in the colour of the precision that it got."
    sections: list[pages.Section] = [
        pages.Figures(figures),
        pages.Bars("Error by layer", [layer.name for layer in layers], series, "%", "layer", note),
    ]
    for y in report.outputs:
        channels = range(len(y.channels))
        parts = {
            f"channels {part[0]}-{part[-1]}: {error:.2%}": [
                100 * y.channels[i] if i in part else None for i in channels
            ]
            for part, error in y.parts.items()
        }
        sections.append(pages.Bars(f"Error by channel, of {y.name}", [*map(str, channels)], parts, "%", "channel"))
    rows = [
        (index, layer.precision, "" if layer.sensitivity is None else f"{layer.sensitivity:.2%}", layer.name)
        for index, layer in enumerate(layers)
    ]
    sections.append(pages.PageTable("Layers", [">#", "precision", ">error alone", "node"], rows))
    for heading, names in ("Other nodes in float", report.float_nodes), ("Skipped samples", report.skipped):
        sections += [pages.PageTable(heading, [""], [[name] for name in names])] if names else []
    where = f"{report.held_out} held-out samples" if report.held_out else "the calibration samples"
    return pages.Page(title, f"Its error against the float model, on {where}", sections)
