//! Alters a target's columns within the batch's transaction, and keeps what depends on them.

use deltasplit_common::{Error, Result};

use super::session::{Name, Session, quoted};
use super::types::{declaration, name_of};
use crate::sync::fitting::Alteration;

/// For each plain view that depends on a column, innermost first: how to drop it, and how to make it again as it was.
const VIEWS: &str = "
    WITH RECURSIVE views (oid, depth) AS (
        SELECT ev_class, 1 FROM pg_depend JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid
        JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE refobjid = $1::text::regclass AND attname = $2
        UNION
        SELECT ev_class, depth + 1 FROM views JOIN pg_depend ON refobjid = views.oid AND classid = 'pg_rewrite'::regclass
        JOIN pg_rewrite r ON r.oid = objid AND ev_class <> views.oid WHERE depth < 100
    ), roles (oid, name) AS (SELECT oid, quote_ident(rolname) FROM pg_roles UNION ALL SELECT 0, 'PUBLIC')
    SELECT format('DROP VIEW %s', c.oid::regclass), concat_ws(';',
        format('CREATE VIEW %s %s AS %s', c.oid::regclass, 'WITH (' || array_to_string(reloptions, ',') || ')',
            pg_get_viewdef(c.oid)),
        (SELECT string_agg(format('REVOKE ALL ON %s FROM %s', c.oid::regclass, name), ';')
            FROM pg_default_acl, aclexplode(defaclacl), roles WHERE roles.oid = grantee AND grantee <> defaclrole),
        format('ALTER VIEW %s OWNER TO %s', c.oid::regclass, relowner::regrole),
        format('COMMENT ON VIEW %s IS %L', c.oid::regclass, obj_description(c.oid, 'pg_class')),
        (SELECT string_agg(format('COMMENT ON COLUMN %s.%I IS %L', c.oid::regclass, attname,
            col_description(c.oid, attnum)), ';') FROM pg_attribute WHERE attrelid = c.oid),
        (SELECT string_agg(format('GRANT %s %s ON %s TO %s %s', privilege_type, columns, c.oid::regclass, name,
            CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), ';')
            FROM (SELECT NULL, relacl UNION ALL SELECT format('(%I)', attname), attacl FROM pg_attribute
                WHERE attrelid = c.oid) granted (columns, acl), aclexplode(acl), roles WHERE roles.oid = grantee),
        (SELECT string_agg(pg_get_triggerdef(t.oid), ';') FROM pg_trigger t WHERE tgrelid = c.oid))
    FROM pg_class c JOIN (SELECT oid, max(depth) AS depth FROM views GROUP BY oid) found USING (oid)
    WHERE relkind = 'v' AND (SELECT count(*) FROM pg_rewrite WHERE ev_class = c.oid) = 1
        AND NOT EXISTS (SELECT FROM pg_attrdef WHERE adrelid = c.oid)
    ORDER BY depth";

/// The indexes, views and keys that use a column. PostgreSQL would drop an index in silence.
const DEPENDENTS: &str = "
    SELECT string_agg(pg_describe_object(classid, objid, objsubid), ', ') FROM pg_depend
    JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
    WHERE refobjid = $1::text::regclass AND attname = $2 AND (classid IN ('pg_class'::regclass, 'pg_rewrite'::regclass)
        OR objid IN (SELECT oid FROM pg_constraint WHERE contype IN ('p', 'u', 'f', 'x')))";

pub fn alter(session: &Session, table: &Name, alteration: &Alteration) -> Result<()> {
    let run = |action: String| session.run(&format!("ALTER TABLE {table} {action}"));
    let (name, altered) = match alteration {
        Alteration::Add(field) => (&field.name, run(format!("ADD COLUMN {}", declaration(field)))),
        Alteration::Rename { from, to } => (from, run(format!("RENAME COLUMN {} TO {}", quoted(from), quoted(to)))),
        Alteration::Drop(name) => match session.text(DEPENDENTS, &[&table.to_string(), name])? {
            Some(dependents) => (name, Err(Error::output(format_args!("it must go, and is used by {dependents}")))),
            None => (name, run(format!("DROP COLUMN {}", quoted(name)))),
        },
        Alteration::Widen(field) | Alteration::Retype(field) => {
            // PostgreSQL changes no type under a view.
            let views = session.query(VIEWS, &[&table.to_string(), &field.name])?;
            let values = if matches!(alteration, Alteration::Retype(_)) { "USING NULL" } else { "" };
            let retype = || {
                views.iter().rev().try_for_each(|view| session.run(view.get(0)))?;
                run(format!("ALTER COLUMN {} TYPE {} {values}", quoted(&field.name), name_of(&field.kind)))?;
                views.iter().try_for_each(|view| session.run(view.get(1)))
            };
            (&field.name, retype())
        }
    };
    altered.map_err(|error| {
        error
            .context(format_args!("cannot alter the target's column \"{name}\""))
            .with_remedy("Nothing was changed; alter it yourself, and sync again")
    })
}
