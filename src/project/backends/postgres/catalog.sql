-- What some schemas hold, and some relations besides, with the statements that make each again.
-- `catalog.Item` says what the columns are.
with schemas as (
    select oid from pg_namespace where nspname = any(%(schemas)s)
), listed(class, id) as (
    select 'pg_namespace'::regclass::oid, oid from schemas
    union select classid, objid from pg_depend
    where refclassid = 'pg_namespace'::regclass and refobjid in (table schemas) and deptype = 'n'
        and classid <> 'pg_statistic_ext'::regclass
    union select 'pg_class'::regclass, to_regclass(name) from unnest(%(relations)s::text[]) name
    where to_regclass(name) is not null
)
select id::int8, class::int8, kind,
    -- The quotes tell an extension from a schema of the same name.
    case kind when 'extension' then '"' || bare || '"' else name end,
    coalesce(pg_has_role(owner, 'usage'), false),
    case
        when is_member then null
        when kind = 'table' then format('create table %%s (%%s) %%s', name, columns.text,
            'partition by ' || pg_get_partkeydef(id))
        when kind in ('view', 'materialized view') then format('create %%s %%s %%s as %%s%%s',
            case kind when 'view' then 'or replace view' else kind end, name,
            'with (' || array_to_string(c.reloptions, ', ') || ')', query,
            case when not c.relispopulated then ' with no data' end)
        when kind = 'sequence' and tie.deptype is distinct from 'i'
            then 'create sequence if not exists ' || name
        when kind in ('function', 'procedure') then pg_get_functiondef(id)
        when kind = 'aggregate' then (
            select format('create or replace aggregate %%s (%%s)', name, concat_ws(', ',
                'sfunc = ' || aggtransfn, 'stype = ' || aggtranstype::regtype,
                'finalfunc = ' || nullif(aggfinalfn, 0)::regproc,
                'combinefunc = ' || nullif(aggcombinefn, 0)::regproc,
                'initcond = ' || quote_literal(agginitval),
                case when aggfinalextra then 'finalfunc_extra' end))
            from pg_aggregate where aggfnoid = id and aggkind = 'n' and p.pronargs > 0)
        when kind = 'schema' then 'create schema ' || name
        when t.typtype = 'c' then format('create type %%s as (%%s)', name, columns.text)
        when t.typtype = 'e'
            then format('create type %%s as enum (%%s)', name, array_to_string(labels, ', '))
        when t.typtype = 'd' then concat_ws(' ', 'create domain', name,
            format_type(t.typbasetype, t.typtypmod), 'default ' || pg_get_expr(t.typdefaultbin, 0),
            case when t.typnotnull then 'not null' end,
            (select string_agg(format('constraint %%I %%s', conname, pg_get_constraintdef(oid)), ' '
                order by conname) from pg_constraint where contypid = id and contype = 'c'))
    end,
    query,
    array(
        select distinct rtrim((pg_identify_object(refclassid, refobjid, 0)).identity, '[]')
        from (
            select class, id
            union all select 'pg_class'::regclass, t.typrelid
            union all select 'pg_rewrite'::regclass, oid from pg_rewrite
            where ev_class = id and rulename = '_RETURN'
            union all select 'pg_attrdef'::regclass, d.oid from pg_attrdef d
            join pg_attribute on (attrelid, attnum) = (adrelid, adnum)
            where adrelid = id and attgenerated <> ''
        ) as own(classid, objid) join pg_depend using (classid, objid)
        where refobjid <> id and (kind <> 'sequence' or refclassid <> 'pg_class'::regclass)
        order by 1),
    coalesce(columns.list, '[]'), labels, coalesce(parts.list, '[]'), coalesce(p.prosecdef, false)
from listed
cross join pg_identify_object(class, id, 0) as known(kind, in_schema, bare, name)
left join pg_class c on class = 'pg_class'::regclass and c.oid = id
left join pg_proc p on class = 'pg_proc'::regclass and p.oid = id
left join pg_type t on class = 'pg_type'::regclass and t.oid = id
left join pg_namespace n on class = 'pg_namespace'::regclass and n.oid = id
-- The column that a sequence belongs to.
left join pg_depend tie on kind = 'sequence' and (tie.classid, tie.objid) = (class, id)
    and tie.refobjsubid > 0
cross join lateral (
    select coalesce(c.relowner, p.proowner, t.typowner, n.nspowner),
        coalesce(c.relacl, p.proacl, t.typacl, n.nspacl, acldefault('f', p.proowner),
            acldefault('T', t.typowner)),
        exists (select from pg_depend where (classid, objid, deptype) = (class, id, 'e')),
        array(select quote_literal(enumlabel) from pg_enum where enumtypid = t.oid
            order by enumsortorder),
        case when p.oid is not null then 'routine' when kind in ('sequence', 'type', 'schema')
            then kind else 'table' end,
        case when c.relkind in ('v', 'm') then rtrim(pg_get_viewdef(id), ';') end
    offset 0
) as facts(owner, acl, is_member, labels, granted_as, query)
cross join lateral (
    select string_agg(concat_ws(' ', col, type, generated), ', ' order by attnum),
        json_agg(json_build_array(attnum, col, type, generated) order by attnum)
    from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum), lateral (
        select quote_ident(attname), concat_ws(' collate ', format_type(atttypid, atttypmod),
            (select attcollation::regcollation from pg_type
                where oid = atttypid and typcollation <> attcollation)),
            case when attgenerated <> '' then format('generated always as (%%s) %%s',
                pg_get_expr(adbin, adrelid), case attgenerated when 's' then 'stored' end)
            else '' end
    ) as shape(col, type, generated)
    where attrelid = coalesce(c.oid, t.typrelid) and attnum > 0 and not attisdropped
) as columns(text, list)
cross join lateral (
    select json_agg(json_build_array(topic, make, undo, other)) from (
        select 'parent', case when c.relispartition
                then format('alter table %%s attach partition %%s %%s', inhparent::regclass, name,
                    pg_get_expr(c.relpartbound, id))
                else format('alter table %%s inherit %%s', name, inhparent::regclass) end,
            case when c.relispartition
                then format('alter table %%s detach partition %%s', inhparent::regclass, name)
                else format('alter table %%s no inherit %%s', name, inhparent::regclass) end,
            inhparent::regclass::text
        from pg_inherits where inhrelid = c.oid

        union all select topic, format('alter table %%s alter %%I %%s', name, attname, make),
            format('alter table %%s alter %%I %%s', name, attname, undo), ''
        from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
        left join pg_class counter on attidentity <> '' and not c.relispartition
            and counter.oid = pg_get_serial_sequence(name, attname)::regclass,
        lateral (values
            ('not null', case when attnotnull then 'set not null' end, 'drop not null'),
            ('default', case when attgenerated = ''
                then 'set default ' || pg_get_expr(adbin, adrelid) end, 'drop default'),
            ('identity', 'add generated ' || case attidentity when 'a' then 'always'
                else 'by default' end || ' as identity (sequence name ' || counter.oid::regclass
                || ')', 'drop identity if exists')
        ) as rule(topic, make, undo)
        where attrelid = c.oid and kind <> 'sequence' and attnum > 0 and not attisdropped
            and make is not null

        union all select case contype when 'f' then 'foreign key' when 'c' then 'check' else 'key'
            end, format('alter table %%s add constraint %%I %%s', name, conname,
                pg_get_constraintdef(oid)),
            format('alter table %%s drop constraint if exists %%I', name, conname),
            coalesce(nullif(confrelid, 0)::regclass::text, '')
        from pg_constraint where conrelid = c.oid and contype in ('c', 'f', 'p', 'u', 'x')
            and conislocal and conparentid = 0

        union all select 'index', replace(pg_get_indexdef(indexrelid), ' ON ONLY ', ' ON '),
            'drop index if exists ' || indexrelid::regclass, ''
        from pg_index where indrelid = c.oid and not exists (select from pg_depend
            where (classid, objid) = (class, indexrelid) and deptype in ('i', 'P'))

        union all select 'index', pg_get_statisticsobjdef(oid),
            format('drop statistics if exists %%s.%%I', stxnamespace::regnamespace, stxname), ''
        from pg_statistic_ext where stxrelid = c.oid

        union all select 'trigger', pg_get_triggerdef(oid) || case tgenabled when 'O' then '' else
                format('; alter table %%s %%s trigger %%I', name, case tgenabled when 'D'
                    then 'disable' when 'A' then 'enable always' else 'enable replica' end, tgname)
            end, format('drop trigger if exists %%I on %%s', tgname, name), ''
        from pg_trigger where tgrelid = c.oid and not tgisinternal and tgparentid = 0

        union all select 'rule', rtrim(pg_get_ruledef(oid), ';'),
            format('drop rule if exists %%I on %%s', rulename, name), ''
        from pg_rewrite where ev_class = c.oid and rulename <> '_RETURN'

        union all select 'policy', format('alter table %%s %%s row level security', name, make),
            format('alter table %%s %%s row level security', name, undo), ''
        from (values (c.relrowsecurity, 'enable', 'disable'),
            (c.relforcerowsecurity, 'force', 'no force')) as switch(is_on, make, undo) where is_on

        union all select 'policy', format('create policy %%I on %%s as %%s for %%s to %%s %%s %%s',
                polname, name, case when polpermissive then 'permissive' else 'restrictive' end,
                case polcmd when 'r' then 'select' when 'a' then 'insert' when 'w' then 'update'
                    when 'd' then 'delete' else 'all' end,
                (select string_agg(coalesce(nullif(r, 0)::regrole::text, 'public'), ', ')
                    from unnest(polroles) r),
                'using (' || pg_get_expr(polqual, id) || ')',
                'with check (' || pg_get_expr(polwithcheck, id) || ')'),
            format('drop policy if exists %%I on %%s', polname, name), ''
        from pg_policy where polrelid = c.oid

        union all select 'grant', format('%%sgrant %%s to %%s%%s', prefix, what, role,
                case when is_grantable then ' with grant option' end),
            format('%%srevoke %%s from %%s cascade', prefix, what, role), col
        from (
            select '', acl, '', granted_as || ' ' || name, owner
            union all select '', attacl, quote_ident(attname), 'table ' || name, owner
            from pg_attribute where attrelid = c.oid and attacl is not null and not attisdropped
            union all select format('alter default privileges for role %%s in schema %%s ',
                    defaclrole::regrole, name), defaclacl, '', case defaclobjtype when 'r'
                    then 'tables' when 'S' then 'sequences' when 'f' then 'functions'
                    else 'types' end, defaclrole
            from pg_default_acl where defaclnamespace = n.oid
        ) as lists(prefix, list, col, target, holder), aclexplode(list), lateral (
            select format('%%s%%s on %%s', privilege_type, ' (' || nullif(col, '') || ')', target),
                coalesce(nullif(grantee, 0)::regrole::text, 'public')
        ) as words(what, role) where grantee <> holder

        union all select 'setting', format('comment on %%s is %%L', target, description),
            format('comment on %%s is null', target), ''
        from pg_description
        left join pg_attribute on (attrelid, attnum) = (objoid, objsubid) and objsubid > 0,
        coalesce('column ' || name || '.' || quote_ident(attname), kind || ' ' || name) as target
        where (classoid, objoid) = (class, id)

        union all select 'setting', format('alter table %%s set (%%s)', name, option),
            format('alter table %%s reset (%%s)', name, split_part(option, '=', 1)), ''
        from unnest(c.reloptions) option where kind = 'table'

        union all select 'setting', format('alter table %%s replica identity full', name),
            format('alter table %%s replica identity default', name), ''
        where c.relreplident = 'f'

        union all select 'setting', format('alter table %%s set unlogged', name),
            format('alter table %%s set logged', name), ''
        where kind = 'table' and c.relpersistence = 'u'

        union all select 'setting', format('alter sequence %%s as %%s increment %%s minvalue %%s'
                ' maxvalue %%s start %%s %%s cycle', name, seqtypid::regtype, seqincrement, seqmin,
                seqmax, seqstart, case when not seqcycle then 'no' end), '', ''
        from pg_sequence where seqrelid = c.oid

        union all select 'tie', format('alter sequence %%s owned by %%s', name,
                (pg_identify_object(class, tie.refobjid, tie.refobjsubid)).identity),
            format('alter sequence %%s owned by none', name), ''
        where tie.deptype = 'a'

        union all select 'owner', format('alter %%s %%s owner to %%s', kind, name, owner::regrole),
            '', owner::regrole::text
        where owner is not null and tie.deptype is distinct from 'i'
    ) as part(topic, make, undo, other)
) as parts(list)
order by kind desc, id
