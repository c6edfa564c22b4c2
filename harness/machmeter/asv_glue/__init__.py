"""What asv needs from us. Every asv command loads the plugin, so nothing here imports torch."""
