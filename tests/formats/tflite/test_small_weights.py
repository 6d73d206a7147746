"""Quantized matrices that are large enough to stay as small as they came, against LiteRT."""

import numpy as np
from support.tflite_models import Op, Subgraph, Tensor, cases, check, pack, packed

import weebill

ROWS, DEPTH = 520, 256
SCALES = np.linspace(0.01, 0.02, ROWS).tolist()


def matrix(kind, scale=SCALES):
    limit = {"int4": 7, "int8": 127}[kind]
    return packed(np.random.default_rng(0).integers(-limit, limit + 1, (ROWS, DEPTH)), kind, scale=scale)


def ids():
    return Tensor((9,), "int32", span=(0, ROWS - 1))


def dense(weights, x=None, **options):
    return Op("FULLY_CONNECTED", [x or Tensor((3, DEPTH), span=(-1, 1)), weights, None], Tensor(), **options)


def dequantized(weights, build):
    real = Tensor((ROWS, DEPTH))
    return Subgraph(Op("DEQUANTIZE", [weights], real), build(real))


def tied(weights):
    rows = Tensor((9, DEPTH))
    return Subgraph(Op("EMBEDDING_LOOKUP", [ids(), weights], rows), dense(weights, rows))


@cases(
    {
        "int4 dense": dense(matrix("int4")),
        "int4 dense, asymmetric": dense(matrix("int4"), asymmetricQuantizeInputs=True),
        "int4 table": Op("EMBEDDING_LOOKUP", [ids(), matrix("int4")], Tensor()),
        "int4 weight-only": dequantized(matrix("int4"), dense),
        "int8 weight-only": dequantized(matrix("int8"), dense),
        "int8 weight-only product": dequantized(
            matrix("int8"), lambda real: Op("BATCH_MATMUL", [Tensor((2, 3, DEPTH)), real], Tensor(), adjY=True)
        ),
        "int8 weight-only table": dequantized(matrix("int8"), lambda real: Op("GATHER", [real, ids()], Tensor())),
        "int4 tied": tied(matrix("int4")),
        "int8 tied": tied(matrix("int8")),
    }
)
def test_matches_litert_and_keeps_its_size(model, tmp_path):
    graph = check(model, tmp_path, tolerance=1e-3)
    assert len(bytes(weebill.compile(graph))) < 1.05 * len(pack(model)) + 4000
