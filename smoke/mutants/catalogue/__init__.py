from smoke.mutants.catalogue import core, history, hosts, operation, work

MUTANTS = [*core.MUTANTS, *operation.MUTANTS, *hosts.MUTANTS, *history.MUTANTS, *work.MUTANTS]
