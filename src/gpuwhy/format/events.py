"""Every event of a journal. Its name there is its class's, in lower case with hyphens.

docs/events.md is written from this file. A field that is `NotRequired` is also one that an older record may lack.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from typing_extensions import NotRequired

Site = dict[str, Any] | None
Facts = dict[str, Any]
MOVED = " (before .to())"  # Ends the name of a Parameter of which the model holds only a copy.


class Event(TypedDict):
    event: NotRequired[str]
    time: NotRequired[float]


def name_of(kind: Any) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "-", kind.__name__).lower()


class Process(Event):
    """The first event of each journal."""

    pid: int
    parent: int
    host: str
    python: str  # Its version.
    executable: str
    environment: dict[str, str]  # A few variables about CUDA and ranks.


class Torch(Event):
    """The process has imported torch."""

    version: str
    watched: bool  # False if it is too old.


class Software(Event):
    """What is installed and loaded. The last one counts."""

    packages: dict[str, str]
    torch: Facts
    libraries: dict[str, list[Facts]]  # Each loaded copy of NVIDIA's libraries.
    flags: dict[str, bool | None]  # Those for TF32 and cuDNN.


class Rank(Event):
    """The process has joined a job."""

    rank: int
    size: int


class End(Event):
    """The final checks have run."""

    steps: int
    used_gpu: bool
    flags: NotRequired[dict[str, Any]]  # The back ends' switches, as the program left them.


class Crash(Event):
    """An exception that the program did not catch."""

    thread: bool  # Whether it ended only a thread.
    causes: list[Facts]  # The `type`, `message` and `site` of it, and of those that it was raised from.
    text: str  # Its traceback.


class Raised(Event):
    """An exception has left a watched call, or the program. Of each process, the first 64."""

    step: int
    type: str
    message: str
    site: Site
    facts: Facts  # By the kind of error: its operands, or the lines that led to it.


class Collation(Event):
    """A DataLoader could not stack its samples."""

    message: str
    sample: Facts  # The first whose `shape` is not the `usual` one.
    shape: list[int]
    usual: list[int]


class Survived(Event):
    """A call has succeeded since the last `raised`."""


class DeviceFailed(Event):
    """A GPU had a sticky error when the program crashed or ended."""

    message: str


class DeviceStuck(Event):
    """A GPU was still busy long after the program's end, so the final checks were left out."""


class Stopped(Event):
    """`--stop` is ending the program."""

    step: int


class BlindSpot(Event):
    """Something that this run does not check."""

    text: str  # Shown as it is.


class UnwatchedDevice(Event):
    """An operator ran on a kind of device that gpuwhy does not watch."""

    device: str


class ProbeFailed(Event):
    """A bug in gpuwhy has switched one check off."""

    what: str
    error: str
    where: NotRequired[list[str]]  # Lines of gpuwhy.


class JournalFull(Event):
    """From here on, each kind of event has only a small reserve."""


class Nonfinite(Event):
    """An origin of NaN or Inf. A later event with the same `id` replaces it."""

    id: int
    origin: str  # How it arose: `computed`, `incoming`, `stored`, `unwritten`, `deliberate`, `received` or `unlocated`.
    step: int
    op: str | None
    site: Site
    module: str | None
    phase: str | None
    related: list[Facts]  # More sites, each with a `role`.
    path: NotRequired[list[Facts]]  # The operators that carried it on.
    facts: Facts  # The call's inputs and result, or why no replay found it.
    experiments: Facts | None  # The same call run again: as it was, in float64, on the CPU, with other kernels.
    history: list[Facts]  # Loss and gradient size of the steps before.
    framework: str | None  # The library whose loop ran the model.
    sample: NotRequired[Facts | None]  # Its `index` in the dataset, and the `field`.


class SampleLine(Event):
    """The line of a dataset after which the `sample` of that `nonfinite` event first held the value."""

    id: int | None  # None for the float64 of the last `raised`.
    site: Site


class OddBatch(Event):
    """A field in the batch of the last `raised` has another dtype than in the batch before."""

    dtype: str
    usual: str
    site: Site  # The first line that gives this dtype, and did not before.
    sample: Facts | None  # One whose dtypes differ from the others'.


class Outcome(Event):
    """Where the value of a `nonfinite` event landed, and what the program then did."""

    id: int
    harm: str  # `weights`, `buffers`, `loss`, `gradients`, `readout`, `decision`, `result`, `assert` or `crash`.
    verdict: str  # `harmed`, `skipped`, `stalled`, `recovered`, `pending` or `suspicious`.
    step: int
    site: Site
    path: list[Facts]
    used: NotRequired[bool]  # Whether anything was computed from it.
    in_model: NotRequired[bool]  # Whether it passed through a model.
    as_array: NotRequired[bool]  # It was read out with other values.
    only_tested: NotRequired[bool]  # The program only asked whether it is finite.
    may_be_skipped: NotRequired[bool]  # The file that reads it calls nanmean, or the like.
    at_exit: NotRequired[bool]
    op: NotRequired[str | None]  # The one that refused or ranked it.
    skips: NotRequired[int]  # Steps skipped in a row.
    names: NotRequired[list[str]]  # Of the first few weights or buffers that it ruined.
    total: NotRequired[int]  # How many it ruined.
    of: NotRequired[int]


class Repeats(Event):
    """How often an outcome has happened so far."""

    id: int
    harm: str
    verdict: str
    count: int
    step: NotRequired[int]
    trials: NotRequired[list[int]]  # Those of a sweep in which it did.


class SweepTrial(Event):
    """A trial of a sweep has begun. The first is written with the second."""

    number: int
    step: int
    rate: float | None


class Interleaved(Event):
    """An earlier trial's optimizer has stepped again, so these are no trials."""


class Replay(Event):
    """A step is about to be replayed."""

    step: int
    python: NotRequired[bool]  # Whether the program's Python runs, and not only its operators.


class Rescued(Event):
    """`--rescue` has saved these files."""

    step: int
    weights: str | None
    batch: str | None


class BadCheckpoint(Event):
    """The program has saved weights that hold NaN."""

    step: int
    site: Site
    file: str | None
    was_good: bool  # That file held good weights before.
    good: Any  # The last file that still does, and its step.


class BadArgument(Event):
    """A value that breaks an operator's limit."""

    op: str
    role: str  # What the value is, such as `row` or `label`.
    argument: str
    low: float
    high: float
    size: Any  # Of what it indexes, if anything.
    ignored: int | None  # A value that is allowed besides.
    dimension: int | None
    shape: list[int]
    repeats: int  # How often `expand` repeats each stored value.
    bad: int  # How many values break the limit.
    position: list[int]  # Of the first.
    value: Any
    smallest: Any
    largest: Any
    device: str
    site: Site
    origins: list[Facts]  # The lines that made the values.
    module: str | None
    step: int
    phase: str
    cpu: NotRequired[Facts | None]  # The `type` and `message` of the error that the call raises on the CPU.
    sample: NotRequired[Facts | None]  # As for `nonfinite`.
    ends_rows: NotRequired[bool]  # The bad values stand only at the ends of rows, as padding does.
    raised: NotRequired[Facts]  # The same, if the host refused the call for a GPU.
    message: NotRequired[str]


class Mismatch(Event):
    """The audit found an operator's result far from float64's."""

    step: int
    op: str | None  # In the backward pass, the forward operator.
    site: Site
    module: str | None
    phase: str | None
    kernel: str  # The operator that ran.
    device: str
    inputs: list[Facts]
    precision: str  # The coarsest format that it may compute in.
    length: int  # About how many terms it adds up for one element.
    error: float  # The norm of the difference, over that of the result.
    amplification: float  # How much the call magnifies one rounding of its inputs.
    repeats: bool  # Whether the same call gave the same wrong result again.
    right_at: int | None  # The last step in which this signature passed.
    experiments: Facts | None  # The worst element, and the errors of the same call made in other ways.


class GraphMismatch(Event):
    """The audit found a compiled graph's result far from its eager form's. Errors are distances from float64."""

    step: int
    call: int  # Of this graph, from 1.
    site: Site  # The call of the compiled code.
    module: str | None
    device: str
    result: str  # The worst is an `output`, a changed `input`, or the `gradient` of one.
    name: str | None  # Of that input.
    op: str | None  # The node that makes that output, or first uses that input.
    made_at: Site
    operators: list[str]
    wrong_results: int
    error: float
    eager: float
    shaken: float  # With each node's result moved by a rounding.
    where: Facts  # The worst element.
    trials: dict[str, float | None]  # The errors with other back ends and options.
    reproducer: Facts | None


class GraphDtype(Event):
    """A compiled graph returned one 16-bit format where its eager form returns the other."""

    step: int
    site: Site
    module: str | None
    dtype: str
    eager_dtype: str


class LayoutMismatch(Event):
    """A Triton kernel or an extension gave other values for contiguous copies of its inputs."""

    launch: str
    site: Site
    defined: Site
    module: str | None
    step: int
    phase: str
    strided: list[Facts]  # The inputs that are not contiguous.
    result: str  # The argument that differs most.
    dtype: str
    error: float
    repeated: float  # The difference between two runs on the copies.


class Audit(Event):
    """How much the audit of results has covered."""

    signatures: int  # Of operators, as far as it saw them.
    audited: int
    waiting: int  # Those for which its time ran out.
    no_reference: list[str]
    too_large: list[str]
    only_zeros: NotRequired[list[str]]  # Their results were all zeros, each time.
    not_finite: NotRequired[list[str]]  # Their results had NaN or Inf.
    repeated: int  # Later checks of signatures that had passed.
    graphs: int
    graphs_audited: int
    seconds: float


class EarlyUse(Event):
    """Host memory was used with no wait for the non-blocking copy to or from it."""

    copied: Site
    to_host: bool
    bytes: int
    use: str  # `read`, `write`, `array` (handed to NumPy) or `refill` (seen by the next copy).
    op: str | None
    site: Site
    step: int
    in_flight: bool  # The copy had not finished.


class Weights(Event):
    """A census of the weights that do not learn. The last one of a process counts."""

    step: int
    passes: int  # Backward passes so far.
    backward: Site
    cleared: Site  # A `zero_grad` that threw away unused gradients.
    optimizers: list[Facts]  # What each holds, and whether it `has_fed` a gradient other than zero to an update.
    groups: list[
        Facts
    ]  # Weights that are `outside` every optimizer, `starved` of gradients, or `flat` with zeros only.


class Cut(Event):
    """Weights that the forward pass uses, and from which no path with a gradient leads to the loss."""

    step: int
    how: str  # `detached`, `no-grad`, `unused`, or the operator that has no gradient.
    made: Site
    used: Site
    weights: list[int]  # Their ids, as in `weights`.


class Rate(Event):
    """An optimizer's learning rate has been under 1/10,000 of its peak for a while, or has risen again."""

    step: int
    optimizer: int  # They are numbered as they are made.
    site: Site
    now: float
    peak: float
    updates: int
    low: int  # How many of the last updates had such a rate.
    scheduler: str | None
    scheduled: Site
    scheduler_steps: int


class Gradients(Event):
    """An update used a gradient that is not just the sum of the backward passes since the last."""

    step: int
    optimizer: int
    weight: str | None
    is_carried: bool  # It still held what the last update had used.
    foreign: Site  # It held this backward pass, which another optimizer's update had used.
    dropped: int  # Earlier passes from the same line were cleared unused.
    backward: Site
    cleared: Site
    stepped: Site


class Scaled(Event):
    """Gradients were `clipped` or `used` just as a scaled backward pass had left them."""

    step: int
    use: str
    site: Site
    scaled: Site
    scale: float
    norm: float  # Of up to 16 of them.
    limit: float | None


class Updates(Event):
    """What became of some updates in a sample of 16-bit weights."""

    step: int
    site: Site
    stepped: Site
    cast: NotRequired[Site]  # Where weights were last cast to fewer bits.
    updates: int
    weights: list[Facts]  # Each one's norm, that of the change that was `meant`, and the share that was `kept`.


class Average(Event):
    """A 16-bit tensor is moved by a tiny share in each step, as a moving average is."""

    step: int
    site: Site
    op: str
    dtype: str
    share: float
    steps: int
    unchanged: float  # The share of its elements that this operator left as they were.


class Load(Event):
    """A model is first called after `load_state_dict`. Sizes are counts of weights' elements."""

    step: int
    site: Site
    called: Site
    is_direct: bool  # No library made the call.
    model: str
    elements: int
    missing: int
    renamed: int  # Missing, but there under another prefix.
    own: int  # Given as the model's own tensors.
    taken_at: Site  # The `state_dict` that gave those.
    has_changed: bool  # An optimizer has updated since.
    is_merged: NotRequired[bool]  # The program then added to that dict, and the model has its first values.
    missing_keys: list[str]
    unexpected_keys: list[str]
    replaced: int  # Drawn at random since.
    replaced_at: Site
    is_rebuilt: bool  # The model that was loaded is gone, and this is a new one like it.


class Evaluation(Event):
    """Results of a model with active dropout or batch statistics were read out, and reached no backward pass."""

    step: int
    site: Site
    model: str
    layers: list[str]
    functions: list[str]  # The user's, around the call.
    forced_at: Site  # Dropout that ran although the model was in evaluation mode.
    compared_at: Site  # Where they were held against other data.
    read_at: Site
    calls: int
    repeats: int  # On one input.
    is_sampled: bool  # Several were averaged.
    asks_for_mode: bool  # The function around it calls train(), and not eval().
    in_step: bool  # It was given the training batch, or in every step one of that shape.


class EvalMode(Event):
    """A call that trained in training mode now trains in evaluation mode."""

    step: int
    site: Site
    switched: Site
    model: str
    layers: list[str]


class LossInput(Event):
    """Something doubtful on the way to a loss that a backward pass began from."""

    step: int
    what: str  # `squashed`, `no-logarithm`, `class-dimension`, `one-class`, `broadcast` or `constant-term`.
    site: Site
    made: Site
    facts: Facts


class Mixing(Event):
    """A layer combined values along a dimension that is still there in the model's result or the loss's input."""

    step: int
    how: str  # As a `sequence`, in a `softmax`, or after a `view`.
    site: Site
    viewed: Site
    module: str | None
    axis: str  # The samples of a `loader`, `shuffled` or not, or the `first` or `second` dimension of an input.
    is_other_gone: bool  # What the layer took for its batch has been selected or summed away.
    result: list[int]
    facts: Facts


class Dropped(Event):
    """A statement threw its result away, and its input was used again."""

    step: int
    site: Site
    used: Site
    op: str
    earlier: list[str]  # The operators before it, in a chain of methods.
    name: str | None  # In torch.nn.functional.
    changes_a_copy: bool  # It works in place, on what that chain had just made.
    before: Facts
    after: Facts
    in_model: bool


class Cast(Event):
    """Rising values were made in a dtype that cannot tell whole numbers of their size apart."""

    step: int
    site: Site
    module: str | None
    dtype: str
    source: str | None
    length: int
    distinct: int
    largest: float
    gap: float  # Between neighbouring numbers there.


class Replica(Event):
    """One rank's norms of some weights and gradients, before an update."""

    step: int
    optimizer: int
    updates: int
    group: list[int]  # Its first and last rank, and its size.
    is_wrapped: bool  # In DistributedDataParallel.
    wrapped: Site
    wrapper_calls: int
    is_synchronised: bool  # False under `no_sync` or a communication hook.
    exchanges: list[str]  # Whether the program's own collectives have carried `weights`, or `other` large tensors.
    called: Site  # A model's call that passed no wrapper.
    stepped: Site
    rate: float | None
    scheduled: Site
    names: list[str | None] | None
    sizes: list[int]
    weights: list[float]
    gradients: list[float]


class Exchanges(Event):
    """The `exchanges` of a `replica`, at the end."""

    kinds: list[str]


class Inputs(Event):
    """Digests of a rank's first inputs to DistributedDataParallel."""

    step: int
    group: list[int]
    site: Site
    loader: Site
    digests: list[int]


class Epoch(Event):
    """Digests of the first batches of an epoch that fed training."""

    step: int
    site: Site
    made: NotRequired[Site]  # The DataLoader, as far as the source tells.
    dataset: str
    sampler: str
    shuffles: bool
    is_distributed: bool  # The sampler is a DistributedSampler.
    is_indexed: bool
    workers: int
    batch_size: int
    optimizer: int
    contents: list[int]
    orders: list[int]  # Of their indices.


class Generators(Event):
    """The random generators that a DataLoader's worker used for its first batch."""

    worker: int
    parent: int  # The id of the process that it works for.
    dataset: str
    site: Site
    used: list[Facts]  # Each one's name, and digests of its state `before` and `after`.


class Spike(Event):
    """A loss was over ten times the highest of up to 50 before it."""

    step: int
    site: Site
    loss: float
    median: float
    lowest: float
    highest: float
    later: list[float]
    computed: Site
    sample: Facts | None  # The one of that step that stands out most.


class Debugging(Event):
    """Steps have run with `anomaly` detection or `blocking` launches."""

    step: int
    switch: str
    steps: int
    site: Site


class UnfinishedLaunch(Event):
    """A Triton kernel or a function of an extension was running when the GPU failed."""

    library: NotRequired[str]  # CuPy or Numba, for a kernel of theirs.
    launch: str
    site: Site
    defined: Site
    arguments: list[str]
    module: str | None
    step: int
    phase: str


class OutOfMemory(Event):
    """An allocation on a GPU failed. Sizes are bytes."""

    message: str
    site: Site
    step: int
    phase: str
    module: str | None
    after_steps: list[Any]  # Steps, each with what was allocated after it, thinned over the run.
    after_recent_steps: NotRequired[list[Any]]
    free: NotRequired[int]
    total: NotRequired[int]
    allocated: NotRequired[int]
    reserved: NotRequired[int]
    held: NotRequired[dict[str, int]]  # By weights, gradients and optimizer state.
    variables: NotRequired[list[Facts]]  # The program's variables that hold most.
    call: NotRequired[Facts | None]  # The model's call: its line, mode and inputs, and how far it had come.
    optimizer: NotRequired[Site]


class Collective(Event):
    """A line that begins a collective. The ring of collectives refers to its `id`."""

    id: int
    name: str
    group: str
    site: Site
    loop: NotRequired[list[Site]]  # For a backward pass, each `continue` and `break` before it, and then its loop.
    exits: NotRequired[list[Site]]  # Each other `break` out of a loop around it, in its callers too.


class Stall(Event):
    """A rank has made no progress for the time of `--stall`."""

    idle: float  # Seconds.
    order: int  # Of its last collective.
    site: Site
    counts: dict[str, Any]  # The collectives begun in each group.
    recorder: list[Any]


class Resumed(Event):
    """It has gone on after a stall."""

    seconds: float


class Hang(Event):
    """The supervisor, or `attach`, has read the stacks of a job without progress."""

    idle: float  # Seconds.
    progress: int  # Calls, batches and steps so far.
    step: int | None
    trains: bool
    is_overdue: bool  # So even a process that computes counts as stalled.
    empty_fetches: int  # In a row, from a DataLoader that had no batch.
    launch: Facts | None  # A kernel that has begun and not ended, as in `unfinished-launch`.
    processes: list[Facts]  # Each one's use of CPU and memory, and its `threads` with their frames.


class HangEnded(Event):
    """The job has gone on after a `hang`, or has ended."""

    idle: float
    goes_on: bool


class Excused(Event):
    """A job without progress was not stuck."""

    reason: str
    is_start_up: bool


class Swallowed(Event):
    """A task of concurrent.futures has raised an exception, which only its `result()` would show."""

    type: str
    message: str
    site: Site


class Sampled(Event):
    """`attach` has sampled the busiest process."""

    lines: list[Facts]  # As in `slowed`.


class Slowed(Event):
    """The steps of the run so far have kept growing slower."""

    step: int
    steps: list[float]  # The first that counts, and the middle of each fifth.
    seconds: list[float]  # Of a step there.
    cpu: list[float]  # The part in which the thread ran.
    work: list[float]  # The elements that models were given in one.
    numbers: NotRequired[list[float]]  # The sum of their whole-number arguments in one.
    updating: NotRequired[list[float]]  # The part that the optimizers took.
    lost: float  # Seconds, against the first pace.
    lines: list[Facts]  # The user's, each with its `share` of the time now.
    trains: NotRequired[bool]  # If not, `steps` and the figures count calls and batches.


class Growth(Event):
    """The memory in use between steps has grown. The last one for a device counts."""

    device: str
    samples: list[Any]  # Step, bytes, seconds, and the size of the model's input.
    free: int
    trains: bool
    holder: Facts | None  # The variable that has grown most, and the `sites` that fill it.


class ProcessGrowth(Event):
    """The host memory of a process without steps keeps growing. With 0 `grown`, it has levelled off."""

    pid: int
    seconds: float
    grown: int
    free: int
    lines: list[Facts]  # As in `slowed`.


class Time(Event):
    """How the thread that ran the model spent its time, from its first call on."""

    began: float
    parts: dict[str, float]  # Seconds.
    pauses: dict[str, Facts]  # Of `data`, `saving`, `compiling`: `count`, `longest`, and the worst `site`'s `seconds`.
    workers: int  # Of the last DataLoader.
    idle_share: float | None  # How often the GPU had no work left after a wait for data.


class Trial(Event):
    """A trial of `tune` has made its steps."""

    seconds: list[float]  # Of each.
    trains: bool
    values: list[Any]  # For the first 64, the loss or a sample of the result.
    compiling: float
    survey: Facts  # The models, loaders and optimizers of its steps, with their lines.


class Device(Event):
    """`record` has met weights on this device."""

    device: str
    threads: int
    name: NotRequired[str]
    uuid: NotRequired[str]


class Fingerprints(Event):
    """`record` has saved these steps."""

    file: str
    first: int
    last: int
    by_loop: NotRequired[bool]  # Without it, each optimizer's update ended a step.


class Restart(Event):
    """The steps so far were an evaluation, and the count begins anew."""


class WrongResult(Event):
    """An operator's result is too far from float64's."""

    step: int
    device: str
    place: Facts
    op: str
    shapes: list[Any]
    precision: str
    check: Facts


class Checks(Event):
    """How many results `record` has held against float64."""

    count: int
    unchecked: list[str]  # Operators that never were.


class Opened(Event):
    """`profile` has opened a window."""


class Window(Event):
    """`profile` has saved a window. Times are nanoseconds of CLOCK_MONOTONIC."""

    file: str | None
    opened: int
    closed: int
    warm_up: int  # Steps.
    beat: str | None  # What marks a step.
    site: Site
    yielded: bool  # The program's own profiler took CUPTI over.


class Unobserved(Event):
    """The steps after a window, which show what the profile itself cost."""

    steps_ns: list[int]


class SamplesRepeat(Event):
    """After a window, a mostly frozen model was given the same samples again."""

    call: int  # As the window's operators number it.
    site: Site
    samples: int


class Loop(Event):
    """The loop that a window belongs to."""

    steps: int
    first: float  # The time of its first step.
    first_ns: NotRequired[int]  # The same by the samples' clock.
    last: float
    is_final: bool  # No better window is to be expected.


class Worker(Event):
    """A DataLoader's worker has saved its samples."""

    file: str | None
    dataset: str


class Reading(Event):
    """The state of the GPUs. These are in `readings.jsonl`."""

    monotonic_ns: int
    gpus: list[Facts]
    paused_seconds: Any  # If known, for how long the container's CPU quota has held it back.
