"""The `trainmend check` command that looks into the data which a diagnosis blames."""
