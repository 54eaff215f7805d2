"""A user's dbt project: profiles, the manifest, invoking dbt."""
