"""weebill.mjs in node, against Python's Session."""

import numpy as np
from PIL import Image
from support import vision_models, web
from support.graph_models import Net, cache
from support.onnx_models import Input, parse, weights
from support.sound_models import echo, in_pieces, noise

import weebill
from weebill.formats.size_hints import hinted_name
from weebill.ir.graph import Quantization, dims
from weebill.native.binding import DTYPES


def model_of(body, inputs, constants=None, outputs=("y",), **keywords):
    return web.compiled(parse(body, inputs, constants, outputs), **keywords)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        wide = array.astype({"float16": np.float32, "bool": np.uint8}.get(array.dtype.name, array.dtype))
        np.testing.assert_array_equal(found[name], wide, strict=True)


def check_runs(model, feeds, **options):
    session = weebill.Session(model, **options)
    for found, feed in zip(web.run(model, feeds, **options), feeds, strict=True):
        assert_same(found, session.run(feed))


def mirrors(*dtypes):
    """Each input is named by its type, and comes out as it went in."""
    b = Net()
    return web.compiled(
        b.finish({f"{name}_out": b.input(name, np.dtype(name), [dims.symbol(name)]) for name in dtypes})
    )


def test_every_element_type_goes_in_and_out():
    model = mirrors(*(dtype.name for dtype in DTYPES))
    feed = {dtype.name: np.array([0, 1, 100, -3, 2**40 + 1, 0]).astype(np.int64) for dtype in DTYPES}
    feed = {name: (x % 1000 if name == "float16" else x).astype(name) for name, x in feed.items()}
    feed["int64"][0] = -(2**63)
    check_runs(model, [feed, {name: x[:0] for name, x in feed.items()}, feed])
    body = "return Object.values((await Session.load(model)).inputs).map((port) => port.dtype)"
    assert web.evaluate(body, model=model) == list(feed)


def test_float16_is_widened_exactly_and_rounded_as_numpy_does():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = np.sort(halves[np.isfinite(halves)].astype(np.float64))
    ties = np.append((finite[1:] + finite[:-1]) / 2, [65520, -65520, 65536, 1e300, 1e-300, np.inf, np.nan])
    doubles = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    widened, rounded = (
        y["float16_out"] for y in web.run(mirrors("float16"), [{"float16": x} for x in (halves, doubles)])
    )
    with np.errstate(over="ignore", invalid="ignore"):
        for found, expected in ((widened, halves), (rounded, doubles.astype(np.float16))):
            np.testing.assert_array_equal(found, expected.astype(np.float32))
            assert np.array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def test_elements_are_converted_only_where_nothing_is_lost():
    b = Net()
    x = b.input("q", np.int8, [2])
    x.quantization = Quantization(0.1, -3)
    body = """
        const caller = (s) => (x) => s.run({ [s.inputNames[0]]: x })[s.outputNames[0]].data;
        const [long, float, bool, byte, q] = await Promise.all(models.map((model) => Session.load(model).then(caller)));
        assert.deepEqual(long([1, -2n, 2 ** 40]), BigInt64Array.of(1n, -2n, 2n ** 40n));
        assert.deepEqual(long(Int32Array.of(-7)), BigInt64Array.of(-7n));
        assert.deepEqual(float(Float64Array.of(0.1, NaN)), Float32Array.of(0.1, NaN));
        assert.deepEqual(float(3), Float32Array.of(3));
        assert.deepEqual(float(Float32Array.of(1, 2, 3).subarray(1)), Float32Array.of(2, 3));
        assert.deepEqual(float((await import("node:vm")).runInNewContext("Float32Array.of(4)")), Float32Array.of(4));
        assert.deepEqual(bool([true, false, 1]), Uint8Array.of(1, 0, 1));
        for (const x of [Buffer.from([255]), Uint8ClampedArray.of(255), BigInt64Array.of(255n)]) {
          assert.deepEqual(byte(x), Uint8Array.of(255));
        }
        await refuses(() => long([2n ** 63n]), "argument", "int64, which cannot hold 9223372036854775808");
        await refuses(() => long([2 ** 60]), "argument", "cannot hold");
        assert.deepEqual(long(Uint8Array.of(200)), BigInt64Array.of(200n));
        await refuses(() => long(Buffer.alloc(8)), "argument", "must be int64, not raw bytes");
        await refuses(() => long([0.5]), "argument", "cannot hold 0.5");
        await refuses(() => long(Float32Array.of(1)), "argument", "must be int64, not Float32Array");
        await refuses(() => float(Uint8Array.of(1)), "argument", "must be float32, not Uint8Array");
        await refuses(() => float([[1]]), "argument", "cannot hold Array");
        await refuses(() => float(["1"]), "argument", "cannot hold '1'");
        await refuses(() => float(new Array(2)), "argument", "cannot hold undefined");
        await refuses(() => bool(Uint8Array.of(2)), "argument", "must be bool, which cannot hold 2");
        await refuses(() => byte([256]), "argument", "cannot hold 256");
        await refuses(() => byte([-1]), "argument", "cannot hold -1");
        await refuses(() => q(Uint8Array.of(1, 2)), "argument", "int8 (quantized with scale 0.1 and zero point -3)");
    """
    web.evaluate(body, models=[*map(mirrors, ("int64", "float32", "bool", "uint8")), web.compiled(b.done(x))])


def test_free_sizes_follow_the_feed():
    model = model_of(
        "y = Add(x, z) n = NonZero(y)", {"x": Input(("n", 3), np.int32), "z": Input((3,), np.int32)}, outputs="yn"
    )
    feeds = [{"x": weights(n, 3, dtype=np.int32, high=3), "z": np.int32([0, 1, -1])} for n in (2, 9000, 0, 1, 2)]
    check_runs(model, feeds)


def test_a_length_that_settles_the_shape_is_enough():
    body = """
        const [rows, plane, hinted, scalar] = await Promise.all(models.map((model) => Session.load(model)));
        const zeros = (length) => ({ x: new Float32Array(length) });
        assert.deepEqual(rows.inputs, { x: { dtype: "float32", shape: [null, 3], scale: null, zeroPoint: 0 } });
        assert.deepEqual(rows.run(zeros(12)).y.shape, [4, 3]);
        await refuses(() => rows.run(zeros(4)), "shape", "a multiple of 3 elements, not 4: its shape is [any, 3]");
        await refuses(() => plane.run(zeros(4)), "shape", "must be given as {data, shape}: its shape is [any, any]");
        assert.deepEqual(hinted.run(zeros(6)).y.shape, hinted.inputs.x.shape);
        await refuses(() => hinted.run(zeros(7)), "shape", "{data, shape}");
        assert.deepEqual(scalar.run({ x: 2 }), { y: { data: Float32Array.of(-2), shape: [] } });
    """
    b = Net()
    x = b.input("x", np.float32, [dims.symbol(hinted_name("h", 2)), dims.symbol(hinted_name("w", 3))])
    rows, plane, scalar = (model_of("y = Neg(x)", {"x": shape}) for shape in (("n", 3), ("h", "w"), ()))
    web.evaluate(body, models=[rows, plane, web.compiled(b.finish({"y": b.map("neg", x)})), scalar])


def test_the_feeds_rank_picks_the_network():
    model = model_of("y = Neg(x)", {"x": Input(None)}, shapes={"x": [("h", "w"), ("n",)]})
    check_runs(model, [{"x": weights(*shape)} for shape in ((3,), (2, 5), (4,))])
    body = """
        const session = await Session.load(model), data = new Float32Array(4);
        assert.deepEqual(session.run({ x: data }).y.shape, [4]);
        const cube = { x: { data, shape: [1, 2, 2] } };
        await refuses(() => session.run(cube), "shape", "ranks of 'x' must be [2] or [1], not [3]");
        assert.deepEqual((await Session.load(model, { network: session.networks[1] })).inputs.x.shape, [null]);
        await refuses(() => Session.load(model, { network: "b" }), "argument", "no network named 'b'; it has 'main'");
    """
    web.evaluate(body, model=model)


def test_a_call_that_fails_leaves_the_session_and_its_state_as_they_were():
    body = """
        const session = await Session.load(model), x = Float32Array.of(1, 2, 3), i = Int32Array.of(2);
        const run = (changes) => () => session.run({ x, i, ...changes });
        assert.deepEqual(run()().y.data, Float32Array.of(3));
        const sent = new Int32Array(1);
        structuredClone(sent, { transfer: [sent.buffer] });
        const failures = [
          [run({ i: sent }), "argument", "'i' has lost its memory"],
          [() => session.run(), "argument", "expected an object with an array for 'x', 'i', not undefined"],
          [() => session.run(x), "argument", "not Float32Array"],
          [() => session.run({ x }), "argument", "the model takes 'x', 'i', but was given 'x'"],
          [run({ "\\x1b[2J": x }), "argument", "was given 'x', 'i', '\\\\x1b[2J'"],
          [run({ x: null }), "argument", "'x' must be a typed array, {data, shape} or an ImageData, not null"],
          [run({ x: x.buffer }), "argument", "not ArrayBuffer"],
          [run({ x: { data: x, dims: [3] } }), "argument", "'x' lacks its shape"],
          [run({ x: x.subarray(1) }), "shape", "'x' needs 3 elements, not 2"],
          [run({ x: { data: x, shape: [1, 3] } }), "shape", "'x' must have shape [3], not [1, 3]"],
          [run({ i: { data: i, shape: [2] } }), "shape", "'i' has 1 elements, but its shape [2] needs 2"],
          [run({ i: { data: i, shape: [-1] } }), "argument", "a size of input 'i' must be a whole number"],
          [run({ i: { data: i, shape: [2 ** 32 + 1] } }), "argument", "whole number"],
          [run({ x: { data: new Uint8Array(4), width: 1, height: 1 } }), "argument", "--preprocess"],
          [run({ i: [0, 7] }), "data", "7"],
          [() => session.run({ x, i }, ["z"]), "argument", "no output named 'z'; it was compiled with 'y'"],
          [() => session.run({ x, i }, "y"), "argument", "an array of names"],
          [() => session.setSeed(-1), "argument", "seed must be a whole number"],
          [() => session.truncateCache(0), "argument", "keeps no cache"],
          [() => new Session(model), "argument", "await Session.load(model)"],
          [() => Stream.load(model), "argument", "the model has no stream"],
        ];
        for (const failure of failures) await refuses(...failure);
        assert.throws(run({ x: null }), WeebillError);
        const kept = run()().y;
        session.reset();
        assert.deepEqual(session.run(new Map([["i", i], ["x", x]])).y.data, Float32Array.of(3));
        session[Symbol.dispose ?? Symbol.for("Symbol.dispose")]();
        session.close();
        const uses = [run(), () => session.reset(), () => session.cacheLength, () => session.setSeed(1)];
        for (const use of [...uses, () => session.truncateCache(0), () => session.profile({ x, i })]) {
          await refuses(use, "closed", "the session is closed");
        }
        assert.deepEqual(kept.data, Float32Array.of(6));
    """
    inputs = {"x": (3,), "i": Input(("n",), np.int32), "h": (3,)}
    model = model_of("h_out = Add(x, h) y = Gather(h_out, i)", inputs, outputs=["y", "h_out"], state={"h": "h_out"})
    web.evaluate(body, model=model)


def test_the_runtime_refuses_sizes_that_do_not_agree():
    body = """
        const session = await Session.load(model);
        await refuses(() => session.run({ x: [1, 2], z: [1, 2, 3] }), "shape", "'z'");
        assert.deepEqual(session.run({ x: [1, 2], z: [3, 4] }).y.data, Float32Array.of(4, 6));
    """
    web.evaluate(body, model=model_of("y = Add(x, z)", {"x": ("n",), "z": ("n",)}))


def test_a_cache_grows_and_is_cut():
    b = Net()
    model = web.compiled(b.done(cache(b, b.data(1, dims.symbol("n"), dtype=np.int32))))
    body = """
        const session = await Session.load(model), step = (...x0) => [...session.run({ x0 }).y0.data];
        assert.deepEqual([session.cacheLength, step(1, 2), step(3), session.cacheLength], [0, [1, 2], [1, 2, 3], 3]);
        await refuses(() => session.truncateCache(4), "argument", "a cache of 3 positions cannot be cut to 4");
        session.truncateCache(1);
        assert.deepEqual(step(9), [1, 9]);
        session.reset();
        assert.deepEqual([step(5), (await Session.load(other)).cacheLength], [[5], null]);
    """
    web.evaluate(body, model=model, other=mirrors("int8"))


def test_random_numbers_follow_the_seed():
    model, feed = model_of("y = RandomUniformLike(x)", {"x": (9,)}), {"x": weights(9)}
    check_runs(model, [feed, feed], seed=2**53 - 1)
    body = "const s = await Session.load(model); s.run(feed); s.setSeed(2n ** 64n - 1n); return s.run(feed)"
    assert_same(web.evaluate(body, model=model, feed=feed), weebill.Session(model, seed=2**64 - 1).run(feed))


def test_a_run_of_some_outputs_goes_on_only_for_an_equal_feed():
    inputs, outputs = {"x": (1,), "h": (1,)}, ["y", "z", "h_out"]
    model = model_of("h_out = Add(x, h) y = Neg(h_out) z = Abs(h_out)", inputs, outputs=outputs, state={"h": "h_out"})
    calls = [
        ({"x": np.float32([x])}, names)
        for x, names in [(1, ["y"]), (1, ["z"]), (1, ["z"]), (2, ["y"]), (2, ["z", "y"])]
    ]
    body = "const s = await Session.load(model); return calls.map((call) => s.run(...call))"
    session = weebill.Session(model)
    for found, call in zip(web.evaluate(body, model=model, calls=calls), calls, strict=True):
        assert_same(found, session.run(*call))


def test_names_are_only_names():
    b = Net()
    x, z = b.input("__proto__", np.int32, [1]), b.input("\ufeff鳥", np.int32, [1])
    graph = b.finish({"constructor": b.map("neg", x), "7": b.map("neg", z), "then": b.map("add", x, z)})
    graph.metadata |= {"__proto__": "a", "": "b", "classes": "not JSON"}
    other = Net()
    other = other.finish({"__proto__": other.map("neg", other.data(1))})
    body = """
        const session = await Session.load(model), z = { "\\ufeff鳥": [2] };
        assert.deepEqual(session.outputNames, ["constructor", "7", "then"]);
        assert.deepEqual([session.metadata["__proto__"], session.metadata[""], session.labels], ["a", "b", null]);
        assert.deepEqual(Object.keys(session.inputs), ["__proto__", "\\ufeff鳥"]);
        assert.equal(session.run({ ["__proto__"]: [1], ...z }).then.data[0], 3);
        await refuses(() => session.run({ toString: [1], ...z }), "argument", "but was given 'toString'");
        const outputs = (await Session.load(other)).run({ x0: [4] });
        assert.deepEqual(Object.entries(outputs), [["__proto__", { data: Float32Array.of(-4), shape: [1] }]]);
    """
    web.evaluate(body, model=web.compiled(graph), other=web.compiled(other))


def test_an_image_goes_to_a_model_of_any_rgb_format():
    rgba = np.dstack([vision_models.photo(13, 22), vision_models.photo(13, 22, seed=1)[..., 0]])
    frames = {"rgb": rgba[..., :3], "bgr": rgba[..., 2::-1], "rgbx": rgba, "bgrx": rgba[..., [2, 1, 0, 3]]}
    frames["grey"] = np.asarray(Image.fromarray(rgba).convert("L"))
    graph = vision_models.mirror(1, 9, 12, 3, dtype=np.uint8)
    models = {name: web.compiled(graph, preprocess={"frame": name}) for name in (*frames, "nv12")}
    body = """
        const image = { data: new Uint8ClampedArray(rgba.data.buffer), width: 22, height: 13 }, found = {};
        for (const [name, frame] of Object.entries(frames)) {
          const session = await Session.load(models[name]);
          found[name] = session.run({ x0: image });
          assert.deepEqual(session.run({ x0: frame }), found[name]);
          await refuses(() => session.run({ x0: { ...image, width: 21 } }), "shape", "1092 bytes of RGBA for 21x13");
        }
        const yuv = await Session.load(models.nv12), data = new Uint8Array(24).fill(90);
        assert.deepEqual(yuv.run({ x0: { data, shape: [6, 4] } }), yuv.run({ x0: { data, shape: [6, 4, 1] } }));
        await refuses(() => yuv.run({ x0: image }), "argument", "takes frames in nv12");
        return found;
    """
    found = web.evaluate(body, models=models, frames=frames, rgba=rgba)
    for name, frame in frames.items():
        assert_same(found[name], weebill.Session(models[name]).run({"x0": frame}))


def test_a_quantized_network_gives_the_native_bytes_and_a_profile():
    model = web.compiled(vision_models.yolov8(quantized=True, normalized=True), preprocess="yolo")
    feed = {"x0": vision_models.photo(50, 70)}
    check_runs(model, [feed])
    steps = web.evaluate("return (await Session.load(model)).profile(feed)", model=model, feed=feed)
    expected = weebill.Session(model)
    expected.run(feed)
    assert [(x["operation"], x["multiplyAdds"]) for x in steps] == [
        (x.operation.decode(), x.multiply_adds) for x in expected._steps
    ]
    assert 0 < sum(step["seconds"] for step in steps) < 100


def test_a_stream_gives_pythons_answers():
    model = web.compiled(echo(1, 5, 40, dtype=np.int8), preprocess={"preset": "micro_speech", "stride": 2})
    pieces = in_pieces(noise(5000), np.random.default_rng(0))
    body = """
        const stream = await Stream.load(model);
        stream.push(pieces.at(-1).data);
        stream.reset();
        await refuses(() => stream.push(new Float32Array(9)), "argument", "must be int16, not Float32Array");
        await refuses(() => stream.push(new Uint8Array(8)), "argument", "must be int16, not raw bytes");
        const answers = [...pieces.flatMap(({ data }) => stream.push(data)), ...stream.finish()];
        stream.close();
        for (const use of ["push", "finish", "reset"]) await refuses(() => stream[use]([]), "closed", "closed");
        return answers;
    """
    stream = weebill.Stream(model)
    expected = [answer for piece in pieces for answer in stream.push(piece)] + stream.finish()
    assert len(expected) > 3
    for found, (time, outputs) in zip(web.evaluate(body, model=model, pieces=pieces), expected, strict=True):
        assert found["time"] == time
        assert_same(found["outputs"], outputs)


def test_a_lack_of_memory_is_an_error_that_passes():
    body = """
        const session = await Session.load(model), square = (n) => session.run({ x: new Float32Array(n).fill(2) }).y;
        const first = square(2);
        await refuses(() => square(9000), "memory", "bytes cannot be allocated");
        assert.equal(square(500).data.at(-1), 4);
        assert.deepEqual(first, square(2));
        const mirror = await Session.load(other);
        await refuses(() => mirror.run({ int8: new Int8Array(2 ** 26) }), "memory", "67108864 bytes cannot be");
        assert.deepEqual(mirror.run({ int8: [5] }).int8_out.data, Int8Array.of(5));
        await refuses(() => Session.load(new Uint8Array(2 ** 26)), "memory", "the model: 67108864 bytes");
    """
    model = model_of("t = Transpose(x) y = Mul(x, t)", {"x": ("n", 1)})
    web.evaluate(body, model=model, other=mirrors("int8"), flags=["--wasm-max-mem-pages=512"])


def test_neither_runs_nor_loads_leak():
    """A session may have only 32 MB, and each that was closed had 4 MB of outputs."""
    body = """
        const session = await Session.load(model), x = new Float32Array(400);
        for (let run = 0; run < 2000; run++) session.run({ x: x.subarray(0, 100 + run % 7 * 50 * (run % 10 === 0)) });
        const closed = [];
        for (let load = 0; load < 60; load++) {
          closed.push(await Session.load(model));
          closed.at(-1).run({ x: new Float32Array(1000) });
          closed.at(-1).close();
        }
        gc();
        await new Promise(setImmediate);
        gc();
        return [process.memoryUsage().external, closed.length];
    """
    model = model_of("t = Transpose(x) y = Mul(x, t)", {"x": ("n", 1)})
    held, _ = web.evaluate(body, model=model, flags=["--wasm-max-mem-pages=512", "--expose-gc"])
    assert held < 40e6
