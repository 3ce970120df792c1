"""The `flowwarp` command with accelerate's FSDP turned on, which it would allow only on GPUs."""

import accelerate
from torch.distributed.fsdp import FSDPModule

from flowwarp.cli import main


class Sharding(accelerate.Accelerator):
    def __init__(self, **options):
        super().__init__(**options)
        self.state.distributed_type = accelerate.DistributedType.FSDP
        self.state.fsdp_plugin = accelerate.FullyShardedDataParallelPlugin(
            fsdp_version=2, auto_wrap_policy="transformer_based_wrap", reshard_after_forward=True
        )
        if self.mixed_precision != "no":
            self.state.fsdp_plugin.set_mixed_precision(self.mixed_precision)

    def prepare(self, *parts):
        model, optimizer = super().prepare(*parts)
        assert isinstance(model.blocks[0], FSDPModule)
        return model, optimizer


if __name__ == "__main__":
    accelerate.Accelerator = Sharding
    main()
