"""What the driver and NVML say about the GPU. Nothing here changes one of its settings."""
