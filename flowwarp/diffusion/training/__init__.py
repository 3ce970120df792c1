"""Fine-tuning a LoRA on warped noise."""
