"""The built-in rule pack. It loads, and uses `torchlint.api`, as any other pack does."""

from .aliasing.aliased_checkpoint import AliasedCheckpoint
from .aliasing.aliased_snapshot import AliasedSnapshot
from .aliasing.shared_parameter_storage import SharedParameterStorage
from .autograd.mutation_before_backward import MutationBeforeBackward
from .optimizers.leaked_gradient import LeakedGradient
from .optimizers.parameter_in_two_optimizers import ParameterInTwoOptimizers
from .precision.stale_autocast_cache import StaleAutocastCache
from .state.lost_state_update import LostStateUpdate

RULES = [
    AliasedSnapshot,
    AliasedCheckpoint,
    SharedParameterStorage,
    MutationBeforeBackward,
    ParameterInTwoOptimizers,
    LeakedGradient,
    StaleAutocastCache,
    LostStateUpdate,
]
