# Installs the programs with which people manage a cluster, for the tests in tests/clients.

conda_clients() {
    conda_environment conda-clients \
        kubernetes-helm=4.2 k9s=0.50 opentofu=1.11 terraform-provider-kubernetes=3.1 || return
    conda_environment conda-helm3 kubernetes-helm=3.19 || return
    ln -sf ../conda-clients/bin/{helm,k9s,tofu} "$TOOLS/bin/"
    ln -sf ../conda-helm3/bin/helm "$TOOLS/bin/helm3"
}

# These are kept out of .venv, because nats-py imports aiohttp if it finds it, which slows every start.
python_clients() {
    local folder=$TOOLS/python-clients wanted=deploy/setup/python-clients.txt
    cmp -s $wanted "$folder/installed" && return
    say "installing Ansible and Kubernetes' Python client"
    .venv/bin/python -m venv --clear "$folder" || return
    "$folder/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps \
        --requirement $wanted || return
    ln -sf ../python-clients/bin/ansible-playbook "$TOOLS/bin/"
    cp $wanted "$folder/installed"
}

client_programs() {
    conda_clients || lacks "Helm, OpenTofu or k9s" "put micromamba on PATH"
    python_clients || lacks Ansible "see pip's error above"
}
