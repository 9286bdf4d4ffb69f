"""The rule API. Its names keep their meaning from release to release. See docs/writing-rules.md."""

from torchlint._core.finding import Confidence
from torchlint._core.rule import Note, Report, Rule
from torchlint._core.torch_version import Target, TorchVersion
from torchlint._engine.events import (
    Call,
    Computation,
    Discard,
    Enter,
    Event,
    Frame,
    Gap,
    Iterate,
    Loop,
    Operation,
    Pass,
    Read,
    Recall,
    Remove,
    Return,
    Store,
)
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.values import Obj, Value, constant, objects, options
from torchlint._facts.answers import Answer, either
from torchlint._facts.conditions import is_periodic
from torchlint._facts.copying import can_deepcopy
from torchlint._facts.graph import sources
from torchlint._facts.iterators import reused_iterators
from torchlint._facts.loss_terms import severed_terms
from torchlint._facts.modes import uses_autocast_cache
from torchlint._facts.places import (
    Located,
    Place,
    callee,
    comments_in,
    is_inside_forward,
    route,
    row,
    seen_from,
    shared_loops,
    site,
    target_torch,
    text,
)
from torchlint._facts.ranks import split_by_rank
from torchlint._facts.roles import role_source
from torchlint._facts.saved import saved_by
from torchlint._facts.tensor_types import is_array, is_one_tensor
from torchlint._facts.trace import Trace
from torchlint._models import tables
from torchlint._models.contexts import grad_enabled
from torchlint._models.events import (
    Autocast,
    Backward,
    BuildOptimizer,
    BuildScheduler,
    ClearAutocastCache,
    Clip,
    Collective,
    Forward,
    Freeze,
    Move,
    Prepare,
    Rebind,
    Recur,
    Save,
    Scaling,
    SchedulerStep,
    SetMode,
    Share,
    Step,
    Write,
    ZeroGrad,
)
from torchlint._models.modules import option
from torchlint._models.tensors import View, root

__all__ = [
    "ALWAYS",
    "NEVER",
    "Answer",
    "Autocast",
    "Backward",
    "BuildOptimizer",
    "BuildScheduler",
    "Call",
    "ClearAutocastCache",
    "Clip",
    "Collective",
    "Computation",
    "Confidence",
    "Discard",
    "Enter",
    "Event",
    "Forward",
    "Frame",
    "Freeze",
    "Gap",
    "Guard",
    "Iterate",
    "Located",
    "Loop",
    "Move",
    "Note",
    "Obj",
    "Operation",
    "Pass",
    "Place",
    "Prepare",
    "Read",
    "Rebind",
    "Recall",
    "Recur",
    "Remove",
    "Report",
    "Return",
    "Rule",
    "Save",
    "Scaling",
    "SchedulerStep",
    "SetMode",
    "Share",
    "Step",
    "Store",
    "Target",
    "TorchVersion",
    "Trace",
    "Value",
    "View",
    "Write",
    "ZeroGrad",
    "any_of",
    "callee",
    "can_deepcopy",
    "comments_in",
    "constant",
    "either",
    "grad_enabled",
    "is_array",
    "is_inside_forward",
    "is_one_tensor",
    "is_periodic",
    "objects",
    "option",
    "options",
    "reused_iterators",
    "role_source",
    "root",
    "route",
    "row",
    "saved_by",
    "seen_from",
    "severed_terms",
    "shared_loops",
    "site",
    "sources",
    "split_by_rank",
    "tables",
    "target_torch",
    "text",
    "uses_autocast_cache",
]
