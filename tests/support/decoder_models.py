"""Tiny decoders with the inputs and outputs that Optimum gives a language model and Whisper."""

import numpy as np
import onnx
from onnx import helper
from support.onnx_models import Input, build, parse, reference_session

HEADS, DEPTH, VOCABULARY, POSITIONS = 2, 4, 24, 300
WIDTH, LAYERS, PARTS = HEADS * DEPTH, range(2), ("key", "value")


def _constants():
    rng = np.random.default_rng(0)
    shapes = {"words": (VOCABULARY, WIDTH), "places": (POSITIONS, WIDTH), "head": (WIDTH, VOCABULARY)}
    shapes |= {f"w_{part}{layer}": (WIDTH, WIDTH) for layer in LAYERS for part in ("query", *PARTS, "mlp")}
    arrays = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    numbers = {"zero": 0, "one": 1, "two": 2, "second": [1], "split": [0, 0, HEADS, DEPTH], "joined": [0, 0, WIDTH]}
    reals = {"hidden": -1e9, "shown": 0, "gain": [1] * WIDTH}
    return arrays | {"mask_axes": [1, 2], **numbers} | {name: np.float32(x) for name, x in reals.items()}


def _heads(y, x, weights):
    return f"""{y}_0 = MatMul({x}, {weights})
        {y}_1 = Reshape({y}_0, split)
        {y} = Transpose<perm=[0, 2, 1, 3]>({y}_1)
        """


def _attention(y, x, layer, key, value, bias):
    return f"""{_heads(f"{y}_q", x, f"w_query{layer}")}
        {y}_k = Transpose<perm=[0, 1, 3, 2]>({key})
        {y}_0 = MatMul({y}_q, {y}_k)
        {y}_1 = Add({y}_0, {bias})
        {y}_2 = Softmax<axis=-1>({y}_1)
        {y}_3 = MatMul({y}_2, {value})
        {y}_4 = Transpose<perm=[0, 2, 1, 3]>({y}_3)
        {y}_5 = Reshape({y}_4, joined)
        {y} = Add({x}, {y}_5)
        """


def _body(has_past, has_mask, crosses):
    """A name's double underscores become dots."""
    own = "__decoder" * crosses
    text = "ids = Shape(input_ids) count = Gather(ids, one) "
    text += (
        f"held = Shape(past_key_values__0{own}__key) past = Gather(held, two) "
        if has_past
        else "past = Identity(zero) "
    )
    text += """total = Add(past, count)
        rows = Range(past, total, one)
        keys = Range(zero, total, one)
        column = Unsqueeze(rows, second)
        causal = LessOrEqual(keys, column)
        """
    if has_mask:
        text += "given = Cast<to=9>(attention_mask) wide = Unsqueeze(given, mask_axes) seen = And(causal, wide) "
    text += f"""bias = Where({"seen" if has_mask else "causal"}, shown, hidden)
        word = Gather(words, input_ids)
        place = Gather(places, {"position_ids" if has_mask else "rows"})
        x0 = Add(word, place)
        """
    for n in LAYERS:
        for part in PARTS:
            present = f"present__{n}{own}__{part}"
            text += _heads(f"{part}{n}" if has_past else present, f"x{n}", f"w_{part}{n}")
            text += f"{present} = Concat<axis=2>(past_key_values__{n}{own}__{part}, {part}{n}) " * has_past
        text += _attention(f"a{n}", f"x{n}", n, *(f"present__{n}{own}__{part}" for part in PARTS), "bias")
        for part in PARTS if crosses else ():
            placeholder = f"present__{n}__encoder__{part} = Constant<value=float[0, {HEADS}, 1, {DEPTH}] {{}}>() "
            computed = _heads(f"present__{n}__encoder__{part}", "encoder_hidden_states", f"w_{part}{n}")
            text += placeholder if has_past else computed
        if crosses:
            source = "past_key_values" if has_past else "present"
            text += _attention(f"c{n}", f"a{n}", n, *(f"{source}__{n}__encoder__{part}" for part in PARTS), "shown")
        text += f"""m{n} = MatMul({"c" if crosses else "a"}{n}, w_mlp{n})
            t{n} = Tanh(m{n})
            x{n + 1} = LayerNormalization(t{n}, gain)
            """
    nodes = onnx.parser.parse_graph(f"g () => () {{ {text} logits = MatMul(x{len(LAYERS)}, head) }}").node
    for names in (names for node in nodes for names in (node.input, node.output)):
        names[:] = [name.replace("__", ".") for name in names]
    return nodes


def decoder(crosses=False, is_merged=False):
    """With `crosses` it is Whisper's, which takes no mask, and also gives the weights of one attention.
    A merged one also holds the network for the first run."""
    inputs = {"input_ids": Input(("batch", "sequence"), np.int64)}
    if crosses:
        inputs["encoder_hidden_states"] = ("batch", "frames", WIDTH)
    else:
        inputs["attention_mask"] = Input(("batch", "total"), np.int64)
        inputs["position_ids"] = inputs["input_ids"]
    kinds = {".decoder": "past", ".encoder": "frames_out"} if crosses else {"": "past"}
    caches = {f"{n}{kind}.{part}": size for n in LAYERS for kind, size in kinds.items() for part in PARTS}
    inputs |= {f"past_key_values.{name}": ("batch", HEADS, size, DEPTH) for name, size in caches.items()}
    outputs = ["logits", *(f"present.{name}" for name in caches), *["a0_2"] * crosses]
    nodes = _body(True, not crosses, crosses)
    if is_merged:
        results = [*map(helper.make_empty_tensor_value_info, outputs)]
        later, first = (
            helper.make_graph(body, "g", [], results) for body in (nodes, _body(False, not crosses, crosses))
        )
        nodes = [helper.make_node("If", ["use_cache_branch"], outputs, then_branch=later, else_branch=first)]
        inputs["use_cache_branch"] = Input((1,), bool)
    return build(nodes, inputs, _constants(), outputs)


def encoder(bands):
    body = """pooled = AveragePool<kernel_shape=[100], strides=[100]>(input_features)
        frames = Transpose<perm=[0, 2, 1]>(pooled)
        last_hidden_state = MatMul(frames, w)"""
    mixing = np.random.default_rng(0).uniform(-0.2, 0.2, (bands, WIDTH)).astype(np.float32)
    return parse(body, {"input_features": ("batch", bands, 3000)}, {"w": mixing}, ["last_hidden_state"])


def token_feed(ids, past):
    ids = np.atleast_2d(ids).astype(np.int64)
    batch, total = len(ids), past + ids.shape[1]
    positions = np.tile(np.arange(past, total), (batch, 1))
    return {"input_ids": ids, "attention_mask": np.ones((batch, total), np.int64), "position_ids": positions}


class Peer:
    """onnxruntime, with the cache passed from each run to the next as Optimum does it."""

    def __init__(self, model):
        self.session, self.cache = reference_session(model), {}

    def logits(self, feed):
        inputs = {x.name for x in self.session.get_inputs()}
        empty = np.zeros((len(feed["input_ids"]), HEADS, 0, DEPTH), np.float32)
        given = (
            {name: empty for name in inputs} | {"use_cache_branch": np.array([bool(self.cache)])} | self.cache | feed
        )
        names = [y.name for y in self.session.get_outputs()]
        logits, *presents = self.session.run(names, {name: given[name] for name in inputs})
        pairs = zip(names[1:], presents, strict=True)
        self.cache |= {name.replace("present", "past_key_values"): y for name, y in pairs if y.size}
        return logits
