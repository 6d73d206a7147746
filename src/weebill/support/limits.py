"""How much a model or a file may ask for. Each limit is far above what real ones need; docs/limits.md lists them."""

from collections.abc import Hashable

from .errors import LimitError

MAX_RANK = 8
MAX_ELEMENTS = 2**31 - 1  # in a tensor
MAX_NODES = 100_000  # with functions inlined, loops unrolled and operators decomposed
MAX_OPERATOR_NODES = 10_000  # that one operator is decomposed into
MAX_SOURCE_NESTING = 16  # subgraphs and functions within each other, in ONNX and TFLite
MAX_NESTING = 32  # of If and Loop in a graph; the runtime's WB_MAX_NESTING
MAX_SIGNATURES = 256  # in a TFLite file
MAX_RANK_COMBINATIONS = 16  # of the inputs that have several ranks
MAX_UNROLLED_TRIPS = 256
MAX_EVALUATED_TRIPS = 100_000  # of a loop that NumPy runs, as the quantizer and `compare` have it do
OPEN_LOOP_CAPACITY = 1024  # the most trips whose outputs are kept, if only the data tells how many there are
DEFAULT_MAX_SIZE = 1 << 20  # of a size that the data decides

# The formula of a free size. With these, its bounds fit a float.
DEFAULT_MAX_CACHE = 1 << 16  # positions; memory is found for them only as they come
MAX_SIZE_TERMS = 256
MAX_SIZE_FACTORS = 24
MAX_SIZE_BITS = 200
MAX_SIZE_NESTING = 64
MAX_SIZE_TEXT = 1 << 16

# What is computed or unpacked from a file may be this many elements, and this many more for each that the file stores.
FREE_ELEMENTS = 1 << 26
MAX_EXPANSION = 32

MAX_PIXELS = 1 << 26  # in an image file
MAX_MASK_PIXELS = 1 << 21  # of a photo on which each detection's mask is judged; a larger one is shrunk
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1000, 768_000  # in hertz, of a sound file and of a front end
MAX_FRAMES = 1 << 24  # of sound, that a network takes at once
MAX_WARMUP_SAMPLES = 1 << 28  # that a stream hears before its first answer
MAX_METADATA_BYTES = 1 << 20  # in the notes that an exporter puts in or beside a model


class Budget:
    """Keeps the time and the memory that a file takes in proportion to its size."""

    def __init__(self) -> None:
        self._nodes = 0
        self._operator_end = MAX_NODES
        self._elements_left = FREE_ELEMENTS
        self._sources: set[Hashable] = set()

    def start_operator(self) -> None:
        """A reader calls it for each of the source's operators."""
        self._operator_end = self._nodes + MAX_OPERATOR_NODES

    def count_node(self) -> None:
        self._nodes += 1
        check_nodes(self._nodes)
        if self._nodes > self._operator_end:
            raise LimitError(f"the operator is over the limit of {MAX_OPERATOR_NODES} nodes when it is decomposed")

    def earn(self, source: Hashable, stored_elements: int) -> None:
        """Each source counts once."""
        if source not in self._sources:
            self._sources.add(source)
            self._elements_left += MAX_EXPANSION * stored_elements

    def spend(self, elements: int) -> None:
        """Call it before making them."""
        if elements > self._elements_left:
            raise LimitError(
                f"it expands past the limit of {FREE_ELEMENTS} elements plus {MAX_EXPANSION} for each that is stored"
            )
        self._elements_left -= elements


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise LimitError(f"the model is over the limit of {MAX_NODES} nodes")


def check_source_nesting(depth: int) -> None:
    if depth > MAX_SOURCE_NESTING:
        raise LimitError(f"subgraphs and functions are nested more than {MAX_SOURCE_NESTING} deep")
