"""The public rule API. Everything else in the package is private. See docs/writing-rules.md."""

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
    passes,
)
from torchlint._engine.guards import ALWAYS, NEVER, Guard, any_of
from torchlint._engine.values import (
    REPRESENTATIVE,
    Count,
    Counter,
    Dict,
    Obj,
    Seq,
    Value,
    constant,
    names_in,
    objects,
    options,
)
from torchlint._facts.containment import extent
from torchlint._facts.graph import Use, is_detached, sources, weights_used
from torchlint._facts.modes import autocast_regions, grad_enabled, uses_autocast_cache
from torchlint._facts.places import (
    Located,
    call_chain,
    callee,
    dotted_name,
    given,
    in_one_pass,
    pass_of,
    route,
    row,
    seen_from,
    shared_loops,
    site,
    subject,
    text,
)
from torchlint._facts.storage import Change, part_of
from torchlint._facts.trace import Trace
from torchlint._facts.training import listed
from torchlint._finding import Confidence
from torchlint._models import tables
from torchlint._models.contexts import FRAMEWORK_REGION
from torchlint._models.events import (
    Autocast,
    Backward,
    BuildOptimizer,
    ClearAutocastCache,
    Forward,
    Freeze,
    Move,
    Rebind,
    Recur,
    Save,
    SetMode,
    Share,
    Step,
    Write,
    ZeroGrad,
)
from torchlint._models.modules import option
from torchlint._models.tensors import View, is_weight, root, views
from torchlint._rule import Note, Report, Rule

__all__ = ['ALWAYS', 'FRAMEWORK_REGION', 'NEVER', 'REPRESENTATIVE', 'Autocast', 'Backward', 'BuildOptimizer', 'Call', 'Change', 'ClearAutocastCache', 'Computation', 'Confidence', 'Count', 'Counter', 'Dict', 'Discard', 'Enter', 'Event', 'Forward', 'Frame', 'Freeze', 'Gap', 'Guard', 'Iterate', 'Located', 'Loop', 'Move', 'Note', 'Obj', 'Operation', 'Pass', 'Read', 'Rebind', 'Recall', 'Recur', 'Remove', 'Report', 'Return', 'Rule', 'Save', 'Seq', 'SetMode', 'Share', 'Step', 'Store', 'Trace', 'Use', 'Value', 'View', 'Write', 'ZeroGrad', 'any_of', 'autocast_regions', 'call_chain', 'callee', 'constant', 'dotted_name', 'extent', 'given', 'grad_enabled', 'in_one_pass', 'is_detached', 'is_weight', 'listed', 'names_in', 'objects', 'option', 'options', 'part_of', 'pass_of', 'passes', 'root', 'route', 'row', 'seen_from', 'shared_loops', 'site', 'sources', 'subject', 'tables', 'text', 'uses_autocast_cache', 'views', 'weights_used']
