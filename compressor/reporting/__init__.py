"""What a job has done and where its time went, from its manifests and telemetry."""
