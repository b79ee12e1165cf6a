"""The samplers are imported at first use."""

import pickle

import onlinebayes as ob
from tests.host.scripts import run


def test_a_file_opens_in_a_process_that_has_not_named_its_model(tmp_path):
    path = tmp_path / "model.obm"
    ob.SUR(["y ~ x"], errors="normal").update({"x": [1, 2, 4], "y": [1.5, 2, 4]}).save(path)
    code = f"""
        import sys, onlinebayes as ob
        print("onlinebayes.models.sur" in sys.modules, "SUR" in dir(ob), hasattr(ob, "SURE"))
        print(type(ob.load({str(path)!r})) is ob.SUR)
    """
    assert run(code).split() == ["False", "True", "False", "True"]


def test_so_does_a_pickled_posterior(tmp_path):
    path = tmp_path / "posterior.pickle"
    model = ob.SUR(["y ~ x"], errors="normal").update({"x": [1, 2, 4], "y": [1.5, 2, 4]})
    path.write_bytes(pickle.dumps(model.posterior()))
    code = f"import pickle; print(type(pickle.load(open({str(path)!r}, 'rb'))).__name__)"
    assert run(code) == "Posterior"
