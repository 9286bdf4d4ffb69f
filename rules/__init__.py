"""The built-in rule pack. It loads, and uses `torchlint.api`, as any other pack does."""

from .aliasing.aliased_checkpoint import AliasedCheckpoint
from .aliasing.aliased_snapshot import AliasedSnapshot
from .aliasing.repeated_module import RepeatedModule
from .aliasing.shared_parameter_storage import SharedParameterStorage
from .autograd.inplace_on_saved_tensor import InplaceOnSavedTensor
from .autograd.mutation_before_backward import MutationBeforeBackward
from .autograd.non_leaf_parameter import NonLeafParameter
from .autograd.retained_graph import RetainedGraph
from .autograd.reused_graph import ReusedGraph
from .autograd.severed_graph import SeveredGraph
from .distributed.ddp_bypass import DdpBypass
from .distributed.missing_set_epoch import MissingSetEpoch
from .distributed.rank_guarded_collective import RankGuardedCollective
from .losses.loss_broadcast import LossBroadcast
from .losses.loss_input_mismatch import LossInputMismatch
from .optimizers.exhausted_parameters import ExhaustedParameters
from .optimizers.ineffective_step import IneffectiveStep
from .optimizers.leaked_gradient import LeakedGradient
from .optimizers.misplaced_clip import MisplacedClip
from .optimizers.missing_zero_grad import MissingZeroGrad
from .optimizers.optimizer_recreated import OptimizerRecreated
from .optimizers.parameter_in_two_optimizers import ParameterInTwoOptimizers
from .optimizers.scheduler_misuse import SchedulerMisuse
from .optimizers.stale_optimizer import StaleOptimizer
from .precision.clip_before_unscale import ClipBeforeUnscale
from .precision.scaler_protocol import ScalerProtocol
from .precision.stale_autocast_cache import StaleAutocastCache
from .state.discarded_result import DiscardedResult
from .state.evaluating_in_train_mode import EvaluatingInTrainMode
from .state.functional_dropout_always_on import FunctionalDropoutAlwaysOn
from .state.ineffective_assignment import IneffectiveAssignment
from .state.lost_state_update import LostStateUpdate
from .state.module_built_in_forward import ModuleBuiltInForward
from .state.training_in_eval_mode import TrainingInEvalMode
from .state.unregistered_module import UnregisteredModule

RULES = [
    AliasedSnapshot,
    AliasedCheckpoint,
    SharedParameterStorage,
    RepeatedModule,
    MutationBeforeBackward,
    InplaceOnSavedTensor,
    SeveredGraph,
    RetainedGraph,
    ReusedGraph,
    NonLeafParameter,
    ParameterInTwoOptimizers,
    LeakedGradient,
    MissingZeroGrad,
    IneffectiveStep,
    OptimizerRecreated,
    StaleOptimizer,
    ExhaustedParameters,
    MisplacedClip,
    SchedulerMisuse,
    StaleAutocastCache,
    ClipBeforeUnscale,
    ScalerProtocol,
    LostStateUpdate,
    UnregisteredModule,
    ModuleBuiltInForward,
    TrainingInEvalMode,
    EvaluatingInTrainMode,
    FunctionalDropoutAlwaysOn,
    DiscardedResult,
    IneffectiveAssignment,
    LossInputMismatch,
    LossBroadcast,
    MissingSetEpoch,
    RankGuardedCollective,
    DdpBypass,
]
