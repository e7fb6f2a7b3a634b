from tests.support.user import chat


def test_rig_claims_may_name_a_new_folder(rig):
    rig.serve(chat())
    rig.env["RIG_CLAIMS"] = str(rig.write("file", ""))
    assert "Not a directory. Make its folder writable. RIG_CLAIMS" in rig("pin", "model").error(1)
    rig.env["RIG_CLAIMS"] = str(rig.folder / "new/claims")
    assert rig("pin", "model").status == 0
    assert list(rig.folder.glob("new/claims/*.claim"))
