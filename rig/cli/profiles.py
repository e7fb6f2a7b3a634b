from rig.cli import options as o
from rig.schema.errors import BadInput


def command(as_json: o.AsJson = False) -> None:
    """List the built-in profiles, and those under profiles/."""
    from rig.cli.output import present
    from rig.profiles.loading import available, load_profile
    from rig.profiles.locks import lock_path
    from rig.report.doctor import profile_lines

    listed = []
    for name, path in sorted(available().items()):
        try:
            profile = load_profile(name)
            listed.append(
                {
                    **profile.model_dump(mode="json"),
                    "description": profile.description,
                    "pinned": lock_path(profile).exists(),
                }
            )
        except BadInput as error:  # one broken file must not hide the others
            listed.append({"name": name, "error": str(error)})
        listed[-1]["path"] = str(path)
    present(listed, as_json, profile_lines)
