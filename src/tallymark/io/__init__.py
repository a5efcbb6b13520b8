"""Files, frames and Dask collections as typed columns, and where each row came from."""
